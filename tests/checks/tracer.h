// Follows processes with ptrace, and kills one or fails its system call at a chosen step.
#pragma once

#include <set>

#include "job.h"

namespace checks {

// A thread that is about to make a system call.
struct Call {
  int tid;
  long number;
  uint64_t arguments[6];
};

struct Decision {
  // After kIgnoreThread that thread runs at full speed, and only its children are followed.
  enum { kGoOn, kIgnoreThread, kLetGo, kKill, kFail } action = kGoOn;
  int error = 0;
  int victim = 0;
};

class Tracer {
 public:
  // All of its threads, and whatever they start.
  void attach(int pid);

  // Asks `decide` about each call until it says kLetGo, kKill or kFail, or `awaited` ends. Then
  // lets every process go. The ends of `awaited` and `other` are noted in them.
  void run(Command& awaited, Command& other, const std::function<Decision(const Call&)>& decide);

 private:
  void handle_stop(int tid, int status, const std::function<Decision(const Call&)>& decide);
  void handle_call(int tid, const std::function<Decision(const Call&)>& decide);
  void let_go();

  std::set<int> traced_;
  std::set<int> ignored_;
  std::set<int> gone_;  // A new thread may end before its parent's report of it is read.
  int failing_thread_ = 0;
  int error_ = 0;
  bool is_letting_go_ = false;
};

// These depend on the processor.
void skip_call(int tid);
void set_call_result(int tid, long result);

}  // namespace checks
