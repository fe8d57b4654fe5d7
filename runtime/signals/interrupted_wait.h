// Lets ckpt's signal handlers tell a wrapper to repeat its blocking call. A handled signal makes
// many blocking calls fail with EINTR, whatever SA_RESTART says. When the signal was ckpt's, the
// job must not notice. So the handler sets the thread's wait_state, and the wrapper then repeats
// the call; see runtime/wrappers/waits/retry.h.
#pragma once

#include <ucontext.h>

#include <cstdint>

#include "runtime/core/job.h"

namespace cr {

// kOpen means that the thread is inside a wrapped blocking call, kClosed that it is not, and kRetry
// that one of ckpt's signals has interrupted the call. A wrapper sets kOpen before its call and
// kClosed after it. If one of the job's handlers makes a wait of its own meanwhile, the outer wait
// finds kClosed, and reports its EINTR. The state needs no undoing, so cancellation and longjmp()
// may leave a wrapper at any point.
enum class WaitState : uint8_t { kClosed, kOpen, kRetry };
extern CR_THREAD_LOCAL volatile WaitState wait_state;

// The last step of each of ckpt's signal handlers, unless the signal was the job's. Sets kRetry if
// the signal has cut a wrapped wait short. All signals must be blocked.
void mark_wait_for_retry(ucontext_t& frame);

// For a resumed thread whose monotonic clock is now behind. Its next mark_wait_for_retry() ends a
// wait inside glibc whose deadline would otherwise be far away.
void note_clock_set_back();

// The resume_serial at which the kernel last restarted a call of this thread by itself.
uint32_t serial_at_call_restart();

}  // namespace cr
