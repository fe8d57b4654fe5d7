// Notes state that a job can give to the kernel but that cannot be read back. The wrappers of
// prctl() and syscall() record it as it is set. Seccomp filters are in seccomp.h.
#pragma once

#include "ckpt/state/process/thread.h"
#include "ckpt/sys/system_call.h"

namespace cr {

// These make the call, and return the kernel's result.
long call_prctl(const SystemCall& call);
long call_rseq(const SystemCall& call);
// For a call whose effect a restart cannot restore.
long call_and_note_loss(const SystemCall& call);

// For an area that the calling thread has registered before the runtime was there.
void note_own_rseq(uint64_t address, uint32_t size, uint32_t signature);

// If the job itself has registered an rseq area for the calling thread, adds it to the argument.
// Returns false if the thread has an area that is still unknown.
bool find_own_rseq(ThreadRegistrations& registrations);

// Returns the last argument of PR_SET_PTRACER in this process, or 0.
long allowed_tracer();
long allow_tracer(long tracer);

// Describes the state that a restart will lose, for Process::losses.
Vector<String> list_noted_losses();

// Some of the noted state lasts across exec. The old program passes it to the new one as these
// bits.
uint32_t losses_kept_by_exec();
void inherit_losses(uint32_t inherited);

}  // namespace cr
