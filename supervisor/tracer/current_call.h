// Follows one thread's system calls, so that a signal which the job must not notice neither fails a
// call, nor shortens it, nor starts its timeout again.
//
// Every interrupted call is rewound at once, and continued when the thread makes it again. If a
// handler of the job's is to run before that, the rewinding is undone, and the kernel decides as it
// would have without ckpt.
#pragma once

#include "ckpt/base/function_ref.h"
#include "supervisor/tracer/x86_64/registers.h"

namespace cr {

class CurrentCall {
 public:
  // Gives the address of the thread's scratch area, or 0 if it cannot have one.
  using Scratch = FunctionRef<uint64_t()>;

  // Each of the next five functions returns whether it has changed `registers`.
  bool begin(int tid, Registers& registers, Scratch scratch);
  bool end(int tid, Registers& registers);
  // For a thread that the tracer has only just stopped, perhaps in a call.
  bool adopt(int tid, Registers& registers);
  // A handler of the job's is about to run.
  bool show_signal(Registers& registers);

  // The tracer is about to leave. Lets the kernel continue the call with its own timeout, if it
  // can.
  bool leave_to_kernel(Registers& registers);

  bool is_rewound() const { return is_rewound_; }
  // Of the call that is under way or rewound.
  int number() const { return call_.number; }
  // A transfer has been cut short, and only the tracer knows how far it has come.
  bool is_half_done() const { return done_ != 0; }

  // The control signal's handler keeps the call, since it may return under another tracer.
  InterruptedCall hand_over();
  void take_back(const InterruptedCall& call);

 private:
  static constexpr int64_t kNoDeadline = -1;

  void rewind(Registers& registers, long result);
  int64_t find_deadline(int tid, long result) const;
  SystemCall with_time_left(int tid, SystemCall call, Scratch scratch) const;

  SystemCall call_{-1, {}};  // As the job has made it.
  bool is_changed_ = false;  // The kernel has been given another call in its place.
  bool is_rewound_ = false;
  bool has_been_handed_over_ = false;
  long interrupted_result_ = 0;
  int64_t began_ = 0;
  int64_t deadline_ = kNoDeadline;  // Known only after the first interruption.
  bool is_socket_ready_ = false;    // See with_time_left().
  long done_ = 0;                   // The bytes that earlier parts of the call have transferred.
};

}  // namespace cr
