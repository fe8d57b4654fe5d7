// What a signal frame tells of the system call that the signal cut short.
#pragma once

#include <linux/futex.h>
#include <ucontext.h>

#include "ckpt/sys/syscall.h"

namespace cr {

// Whether the signal made a system call fail with EINTR. The syscall instruction leaves its return
// address in rcx, so no code needs to be read.
inline bool was_cut_short(const ucontext_t& frame) {
  const greg_t* registers = frame.uc_mcontext.gregs;
  return registers[REG_RAX] == -EINTR && registers[REG_RCX] == registers[REG_RIP];
}

// Whether the signal came as a call returned a count, which the signal may have made short.
inline bool has_returned_count(const ucontext_t& frame) {
  const greg_t* registers = frame.uc_mcontext.gregs;
  return registers[REG_RAX] > 0 && registers[REG_RCX] == registers[REG_RIP];
}

// Whether the kernel has stepped back over the instruction, to make the call again.
inline bool will_restart_call(const ucontext_t& frame) {
  const greg_t* registers = frame.uc_mcontext.gregs;
  return registers[REG_RCX] == registers[REG_RIP] + 2;
}

// The frame no longer has the call's number, so the call is recognised by its arguments. No other
// call takes these.
inline bool is_futex_wait_until_monotonic_time(const ucontext_t& frame) {
  const greg_t* registers = frame.uc_mcontext.gregs;
  return (static_cast<int>(registers[REG_RSI]) & ~FUTEX_PRIVATE_FLAG) == FUTEX_WAIT_BITSET &&
         static_cast<uint32_t>(registers[REG_R9]) == FUTEX_BITSET_MATCH_ANY &&
         registers[REG_R10] != 0;
}

// This too goes by the arguments. A plain FUTEX_WAIT is not recognised, because its value is 0,
// which any call might have as an argument.
inline bool is_futex_wait(const ucontext_t& frame) {
  const auto operation = static_cast<int>(frame.uc_mcontext.gregs[REG_RSI]);
  return operation == FUTEX_WAIT_PRIVATE || (operation & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET;
}

inline void set_call_result(ucontext_t& frame, long result) {
  frame.uc_mcontext.gregs[REG_RAX] = result;
}

// Makes a call that was set up to be made again return instead.
inline void end_rewound_call(ucontext_t& frame, long result) {
  frame.uc_mcontext.gregs[REG_RIP] += 2;
  set_call_result(frame, result);
}

inline bool is_futex_wait_for_duration(const ucontext_t& frame) {
  const greg_t* registers = frame.uc_mcontext.gregs;
  return is_futex_wait(frame) && (registers[REG_RSI] & FUTEX_CMD_MASK) == FUTEX_WAIT &&
         registers[REG_R10] != 0;
}

}  // namespace cr
