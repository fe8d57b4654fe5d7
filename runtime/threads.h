// Stops the threads of this process inside the control signal's handler, where the kernel's frame
// holds all of their registers.
#pragma once

#include <ucontext.h>

#include "ckpt/state/thread.h"
#include "ckpt/sys/function_ref.h"
#include "ckpt/sys/futex.h"
#include "runtime/habits.h"
#include "runtime/wrappers/hooks.h"
#include "runtime/wrappers/seccomp.h"

namespace cr {

// On the stack of the thread that it describes.
struct StoppedThread {
  explicit StoppedThread(ucontext_t& signal_frame);

  ucontext_t& frame;
  int tid;
  bool is_nested;  // It has another frame of ours still to return through.
  ThreadAnchors anchors;
  bool has_unknown_rseq;
  ThreadClockState clock;
  ThreadHabits habits;
  KernelMemoryPolicy memory_policy;
  const SeccompFilter* seccomp_filter;
  uint64_t resume_argument = 0;
  StoppedThread* next = nullptr;
  FutexWord command{0};
};

// Counts the handlers of ours that a thread is in.
class [[nodiscard]] InHandler {
 public:
  InHandler();
  InHandler(const InHandler&) = delete;
  InHandler& operator=(const InHandler&) = delete;
  ~InHandler();

 private:
  int saved_errno_;
};

// How much longer than its patience a checkpoint waits for a thread or process that only lacks a
// CPU.
inline constexpr int64_t kGraceUnderLoad = 2 * kSecond;

// If another thread is stopping the process, waits here until it is released and returns true.
bool park_if_asked(ucontext_t& frame);

// For a thread that must not run on before another has begun to stop the process. Waits a moment.
void await_stopping_thread();

// Links the others behind `self`. They stay stopped until released, after a failure too.
Status stop_other_threads(StoppedThread& self, int64_t patience);
void release_other_threads(StoppedThread& self);

// Have stopped threads run `task` on their own small stacks, and wait for it.
using ThreadTask = FunctionRef<void(StoppedThread&)>;
void run_on_thread(StoppedThread& thread, ThreadTask task);
void run_on_other_threads(StoppedThread& self, ThreadTask task);

void reset_threads_after_fork();

}  // namespace cr
