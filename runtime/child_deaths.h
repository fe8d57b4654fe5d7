// A trigger that is sent to every process kills a child that lacks the runtime. The job must not
// take that for the child's own result. With a supervisor the keeper decides; see
// restart/supervisor/unprotected.h. A linked program on its own ends by the same signal, as it
// would without ckpt. Nothing here needs an allocator.
#pragma once

#include <csignal>
#include <optional>

namespace cr {

// Where the kernel puts the result of one of the job's waits. A checkpoint can come just as the
// wait returns, and must then find the result. A signal handler may make a wait of its own
// meanwhile.
class ChildWait {
 public:
  ChildWait();
  ChildWait(const ChildWait&) = delete;
  ChildWait& operator=(const ChildWait&) = delete;
  ~ChildWait();

  int* status() { return &result_.status; }
  siginfo_t* info() { return &result_.info; }

  struct Result {
    int status;
    siginfo_t info;
  };

 private:
  Result& result_;  // The thread's.
  Result outer_;
};

// Nothing unless the child has ended.
std::optional<int> wait_status_of(const siginfo_t& info);

// If a trigger signal killed the child, returns only once the job is known to be intact.
void report_reaped_child(int pid, int wait_status);

// For a thread that a checkpoint is about to stop.
void report_interrupted_wait();

// These three matter only in a job without a keeper.
void note_child_status(int wait_status);
void note_outside_trigger(int signal);
void note_sent_trigger(int signal);

}  // namespace cr
