// What the tracer knows of each thread that it traces.
#pragma once

#include <memory>

#include "ckpt/sys/signals.h"
#include "supervisor/tracer/current_call.h"
#include "supervisor/tracer/diversion.h"
#include "supervisor/tracer/signal_targets.h"

namespace cr {

struct Tracee {
  enum class Mode : uint8_t {
    kPreloaded,    // It has the preloaded runtime, and is about to start a static program.
    kAttaching,    // It is stopped until all the processes of an attached job are.
    kNew,          // It has just been made, and has yet to stop.
    kUnclaimed,    // It is new and has stopped, but its creator has not been heard from.
    kAwaitsStack,  // It is stopped until a stack is free for `command`.
    kInJob,        // It runs the job's code, and stops at each system call.
    kInCommand,
    kInHandler,  // It is in the control signal's handler.
  };

  static constexpr int kNone = -1;

  int tid = 0;
  int pid = 0;
  int parent = 0;  // When it was first traced.
  Mode mode = Mode::kPreloaded;
  InjectedRuntime runtime;  // All zero in the mode kPreloaded.
  int memory_owner = 0;     // The process whose memory it uses, which differs after vfork().
  int stack = kNone;        // Indexes into the runtime's work area.
  int scratch = kNone;

  bool is_in_call = false;    // Its next stop at a system call is the end of that call.
  bool repeats_call = false;  // The runtime has given its next call back.
  // It is on its way into or out of the control signal's handler, so its registers are not those of
  // the call that has been rewound.
  bool is_in_handler_frame = false;
  bool is_stopped = false;       // By job control.
  bool must_leave = false;       // The tracer leaves it at the next safe point.
  bool tells_runtime = false;    // Before that, it runs kRelease for its process.
  bool wants_injection = false;  // Into its next program, even if that is dynamic.
  CurrentCall call;
  std::optional<SignalSet> mask_before_handler;  // While it is in the control signal's handler.
  PassedSignals passed_signals;
  UsedDescriptors used_descriptors;

  std::optional<TracerCommand> command;
  SystemCall arguments{};
  Registers job_registers;  // These two are what the command has replaced.
  SignalSet job_mask = 0;
  SignalSet exec_mask = 0;  // See TrapKind::kBeforeExec.
};

// A reference to a tracee is valid until that tracee is removed.
class Tracees {
 public:
  struct Deleter {
    void operator()(Tracee* tracee) const { Allocator<Tracee>().deallocate(tracee, 1); }
  };
  using Pointer = std::unique_ptr<Tracee, Deleter>;

  Tracee* find(int tid) const;
  // Replaces any tracee with the same id.
  Tracee& add(const Tracee& tracee);
  void remove(int tid);

  std::span<const Pointer> all() const { return tracees_; }
  Vector<int> threads_of(int pid) const;

  // The lowest value below `limit` that no tracee in this memory has in the given field, or kNone.
  int find_free(int memory_owner, int Tracee::*field, int limit) const;

 private:
  Vector<Pointer>::const_iterator position_of(int tid) const;

  Vector<Pointer> tracees_;  // Sorted by id.
};

}  // namespace cr
