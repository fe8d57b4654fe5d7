// Reads and changes the kernel's signal frames, and marks the point at which a restarted thread
// comes back into the runtime.
#pragma once

#include <ucontext.h>

#include "ckpt/base/function_ref.h"
#include "ckpt/state/cpu/x86_64/cpu_tiles.h"
#include "ckpt/state/snapshot/run_state.h"

extern "C" {
const cr::Handover* cr_run_resumable(uint64_t* resume_argument, uint64_t stack_top,
                                     void (*entry)(void*), void* argument);
__attribute__((visibility("hidden"))) void cr_resume_entry();
__attribute__((visibility("hidden"))) void cr_return_from_signal();
}

namespace cr {

// Like setjmp(), this can return twice. It runs `work`, on the given stack unless that is 0, and
// returns null. If an image is made during `work`, a restart from that image abandons `work` and
// returns the Handover from here. `resume_argument` receives the value that the restart needs for
// that.
inline const Handover* run_resumable(uint64_t& resume_argument, uint64_t stack_top,
                                     FunctionRef<void()> work) {
  return cr_run_resumable(
      &resume_argument, stack_top,
      [](void* argument) { (*static_cast<FunctionRef<void()>*>(argument))(); }, &work);
}

// The size of a signal frame with AVX-512. AMX needs more, but its users must have larger stacks.
inline constexpr size_t kUsualFrameSize = 3632;

// The kernel needs the address of the code that calls sigreturn, which libc normally supplies.
inline KernelSigaction with_sigreturn_stub(KernelSigaction action) {
  constexpr uint64_t kHasRestorer = 0x04000000;  // SA_RESTORER
  action.flags |= kHasRestorer;
  action.restorer = address_of(cr_return_from_signal);
  return action;
}

inline uint64_t interrupted_at(const ucontext_t& frame) { return frame.uc_mcontext.gregs[REG_RIP]; }

inline SignalSet interrupted_mask(const ucontext_t& frame) { return frame.uc_sigmask.__val[0]; }

// A restarted thread calls this before it returns through its frame.
inline void prepare_for_frame(const ucontext_t& frame) {
  if (frame.uc_mcontext.fpregs != nullptr) make_room_for_vector_state(frame.uc_mcontext.fpregs);
}

// If the kernel has set a blocking call up to start again, makes it fail with EINTR instead, as it
// does for a handler without SA_RESTART. The kernel has then stepped back over the instruction,
// which has left the address that follows it in RCX.
inline void cancel_restart_of_call(ucontext_t& frame) {
  constexpr long kBlockingCalls[] = {
      SYS_read,     SYS_write,        SYS_readv,          SYS_writev,  SYS_pread64,  SYS_pwrite64,
      SYS_ioctl,    SYS_open,         SYS_openat,         SYS_wait4,   SYS_waitid,   SYS_accept,
      SYS_accept4,  SYS_connect,      SYS_sendto,         SYS_sendmsg, SYS_sendmmsg, SYS_recvfrom,
      SYS_recvmsg,  SYS_recvmmsg,     SYS_flock,          SYS_fcntl,   SYS_futex,    SYS_splice,
      SYS_sendfile, SYS_mq_timedsend, SYS_mq_timedreceive};
  greg_t* registers = frame.uc_mcontext.gregs;
  if (registers[REG_RCX] != registers[REG_RIP] + 2) return;
  for (long call : kBlockingCalls) {
    if (registers[REG_RAX] != call) continue;
    registers[REG_RAX] = -EINTR;
    registers[REG_RIP] += 2;
  }
}

}  // namespace cr
