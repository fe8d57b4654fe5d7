// Stops the threads of this process inside the control signal's handler, where the kernel's frame
// holds all of their registers.
#pragma once

#include <ucontext.h>

#include "ckpt/base/function_ref.h"
#include "ckpt/state/process/thread.h"
#include "ckpt/sys/futex.h"
#include "runtime/stop/kernel_settings.h"
#include "runtime/wrappers/kernel_state/seccomp.h"
#include "runtime/wrappers/process_events.h"

namespace cr {

// What a stopped thread records of itself. It lies on that thread's stack.
struct StoppedThread {
  explicit StoppedThread(ucontext_t& signal_frame);

  ucontext_t& frame;
  int tid;
  bool is_nested;  // The control signal's handler has interrupted itself in this thread.
  ThreadRegistrations registrations;
  bool has_unknown_rseq;  // It has an rseq area that ckpt cannot find, so it cannot be saved.
  ThreadClockState clock;
  ThreadSettings settings;
  KernelMemoryPolicy memory_policy;
  const SeccompFilter* seccomp_filter;
  uint64_t resume_argument = 0;  // See run_resumable().
  StoppedThread* next = nullptr;
  FutexWord command{0};  // Tells the parked thread to wait, to run a task or to leave the handler.
};

// Lives for as long as a thread is in the control signal's handler. It preserves errno, and counts
// how deeply the handlers are nested.
class [[nodiscard]] InHandler {
 public:
  InHandler();
  InHandler(const InHandler&) = delete;
  InHandler& operator=(const InHandler&) = delete;
  ~InHandler();

 private:
  int saved_errno_;
};

// How much longer than stop_timeout_for_attempt() a checkpoint waits for a thread or process that
// only lacks a CPU.
inline constexpr int64_t kGraceUnderLoad = 2 * kSecond;

// If another thread is stopping the process, waits here until it is released and returns true.
bool park_if_asked(ucontext_t& frame);

// Waits until another thread has begun to stop the process, for at most kGraceUnderLoad. This is
// for the threads of a process that job control had stopped. They must not run the job's code when
// the saver continues that process.
void await_stopping_thread();

// Stops the other threads, and links them into a list behind `self`. Threads that have stopped stay
// stopped until they are released, even after a failure. `timeout`, in nanoseconds, begins again
// whenever fewer threads are left running.
Status stop_other_threads(StoppedThread& self, int64_t timeout);
void release_other_threads(StoppedThread& self);

// These make stopped threads run `task`, on their own small stacks, and wait until it is done.
using ThreadTask = FunctionRef<void(StoppedThread&)>;
void run_on_thread(StoppedThread& thread, ThreadTask task);
void run_on_other_threads(StoppedThread& self, ThreadTask task);

}  // namespace cr
