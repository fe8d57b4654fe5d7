// The general registers of a stopped tracee, as system calls and the injected runtime use them.
#pragma once

#include <sys/ptrace.h>
#include <sys/user.h>

#include <bit>

#include "ckpt/protocol/tracing.h"

namespace cr {

inline constexpr Text kSystemCallInstruction = "\x0f\x05";
inline constexpr uint32_t kRelativeRelocation = 8;  // R_X86_64_RELATIVE

class Registers {
 public:
  // These two fail only if the tracee has been killed, and its end is then reported anyway.
  bool read(int tid) { return sys(SYS_ptrace, PTRACE_GETREGS, tid, 0, &values_) == 0; }
  void write(int tid) const { sys(SYS_ptrace, PTRACE_SETREGS, tid, 0, &values_); }

  uint64_t instruction_pointer() const { return values_.rip; }
  void jump_to(uint64_t address) { values_.rip = address; }
  uint64_t stack_pointer() const { return values_.rsp; }

  // Whether the thread is in a 64-bit system call, or has not yet run since one. The instruction
  // leaves its return address in RCX.
  bool is_at_call() const {
    return static_cast<long>(values_.orig_rax) >= 0 && values_.rcx == values_.rip;
  }

  SystemCall call() const {
    return {static_cast<int>(values_.orig_rax),
            {syscall_word(values_.rdi), syscall_word(values_.rsi), syscall_word(values_.rdx),
             syscall_word(values_.r10), syscall_word(values_.r8), syscall_word(values_.r9)}};
  }

  void set_call(const SystemCall& call) {
    const auto [a, b, c, d, e, f] = call.arguments;
    values_.orig_rax = call.number;
    values_.rdi = a;
    values_.rsi = b;
    values_.rdx = c;
    values_.r10 = d;
    values_.r8 = e;
    values_.r9 = f;
  }

  long result() const { return static_cast<long>(values_.rax); }
  void set_result(long result) { values_.rax = result; }

  // Keeps the kernel from making or restarting the call.
  void leave_call() { values_.orig_rax = -1; }

  // Steps back over the instruction, so that the thread makes its call again.
  void rewind() {
    values_.rax = values_.orig_rax;
    values_.rip -= kSystemCallInstruction.size();
    leave_call();
  }

  // Undoes rewind(), as if the call had just returned `result`.
  void end_rewound_call(long result) {
    values_.orig_rax = std::exchange(values_.rax, result);
    values_.rip += kSystemCallInstruction.size();
  }

  // `instruction` is the address of any system call instruction in the tracee.
  void jump_to_call(uint64_t instruction, const SystemCall& call) {
    set_call(call);
    values_.rip = instruction + kSystemCallInstruction.size();
    rewind();
  }

  // ckpt/protocol/x86_64/trap.S has the other side of the remaining functions.
  void jump_to_command(const InjectedRuntime& runtime, int stack, TracerCommand command,
                       const SystemCall& arguments, uint64_t mask) {
    set_call(arguments);
    // A thread at the start of a call makes this one instead. A seccomp filter may punish a -1.
    values_.orig_rax = SYS_getpid;
    values_.rax = 0;
    values_.r12 = static_cast<uint64_t>(command);
    values_.r13 = arguments.number;
    values_.r14 = mask;
    values_.r15 = runtime.work_area;
    values_.rsp = runtime.stack_top(stack);
    values_.rip = runtime.entry;
  }

  bool is_at_trap() const { return values_.orig_rax == SYS_tgkill && values_.r10 == Trap::kMagic; }

  Trap trap() const {
    const uint64_t words[] = {values_.rbx, values_.r8,  values_.r9, values_.r12,
                              values_.r13, values_.r14, values_.r15};
    return std::bit_cast<Trap>(words);
  }

  void answer_trap(const InterruptedCall& call = {}) {
    values_.r10 = 0;
    values_.r8 = call.number;
    values_.r9 = call.result;
    values_.r12 = call.time_left;
    values_.r13 = call.bytes_done;
  }

 private:
  user_regs_struct values_{};
};

}  // namespace cr
