// A trigger that is sent to every process kills a child that lacks the runtime. The job must not
// take that death for the child's own result. Under a supervisor, these functions report to the
// keeper, which decides; see supervisor/unprotected_processes.h. A linked program on its own ends
// by the same signal, as it would without ckpt. Nothing here needs an allocator.
#pragma once

#include <csignal>
#include <optional>

namespace cr {

// A thread-local buffer into which the kernel puts the result of one of the job's waits for a
// child. A checkpoint can come just as the wait returns, and must then find that result. Waits can
// nest, since a signal handler may wait for a child too.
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
  Result& result_;  // The thread-local buffer.
  Result outer_;    // What the buffer held for an enclosing wait.
};

// Returns nullopt if the child has only stopped or continued.
std::optional<int> wait_status_of(const siginfo_t& info);

// Tells the keeper how a child has ended. If a trigger signal killed the child, this returns only
// once the job is known to be intact.
void report_reaped_child(int pid, int wait_status);

// Reports a killed child whose wait has returned just as a checkpoint stops this thread.
void report_interrupted_wait();

// In a job without a keeper, these three functions end the job if a trigger from outside and a
// child's death by the same signal coincide, and the job has not sent that signal itself.
void note_child_status(int wait_status);
void note_outside_trigger(int signal);
void note_sent_trigger(int signal);

}  // namespace cr
