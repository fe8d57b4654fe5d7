// State that a job can give to the kernel but that nobody can read back. The wrappers of prctl()
// and syscall() note it as it goes in. Seccomp filters have a file of their own.
#pragma once

#include "ckpt/state/thread.h"
#include "runtime/wrappers/system_call.h"

namespace cr {

inline constexpr int kLandlockRestrictSelf = 446;  // Newer than the oldest supported headers.

// These make the call, and return the kernel's result.
long call_prctl(const SystemCall& call);
long call_rseq(const SystemCall& call);
// For a call whose effect a restart cannot give back.
long call_and_note_loss(const SystemCall& call);

// Adds an rseq area of the job's own to the calling thread's anchors. False if the thread has an
// area that is still unknown.
bool find_own_rseq(ThreadAnchors& anchors);

// The argument of PR_SET_PTRACER, or 0.
long allowed_tracer();
long allow_tracer(long tracer);

// For Process::losses.
Vector<String> list_noted_losses();

}  // namespace cr
