// The part of the keeper that traces the programs which LD_PRELOAD cannot enter, and makes ordinary
// members of them. docs/tracer.md describes how.
#pragma once

#include "ckpt/job/settings.h"
#include "ckpt/protocol/supervisor_link.h"
#include "supervisor/tracer/cost.h"
#include "supervisor/tracer/tracees.h"

namespace cr {

inline constexpr int kAttachTimeout = 5;  // Seconds.

class Tracer {
 public:
  // Is given each trigger that a tracee is about to take. Returns true if the signal has come from
  // outside the job, and has been turned into a request.
  using DivertTrigger = FunctionRef<bool(const Tracee&, const siginfo_t&)>;

  explicit Tracer(Settings settings) : settings_(std::move(settings)) {}

  // These serve the queries of the same names. An error says why ptrace has refused.
  Status trace_exec(int tid, bool is_dynamic);
  void stop_tracing(int tid);
  Status trace_resumed(int pid);
  TracedState state_of(int pid) const;

  // Takes over a running process and its descendants, or leaves them all as they were.
  // If the processes have not stopped after kAttachTimeout, SIGALRM ends the caller, and the kernel
  // releases them.
  Status attach(int leader, const JobContext& context);
  // Whether attach() has found a thread in restart_syscall(), which hides the call that it
  // continues.
  bool has_unknown_wait() const { return has_unknown_wait_; }

  // Whether wait() has reported a stop of a tracee, which handle_stop() must then be given.
  bool is_own_stop(int tid, int status) const;
  // If such a stop is one by job control, returns the status that a parent would have seen.
  static std::optional<int> as_job_control_stop(int status);
  // Fails if the tracee has started a program that the runtime could not be put into.
  Status handle_stop(int tid, int status, DivertTrigger divert);
  // Forgets a task that has ended. Returns false if it was a thread, and not a process.
  bool handle_end(int tid, int status);

  // Begins to let every tracee go. Stops must be handled until none remains.
  void release_all();
  enum class Remaining : uint8_t {
    kNone,
    kTransfers,  // Only threads that are finishing a transfer, which may take any time.
    kLeaving,
  };
  Remaining remaining() const;

  TracingCost& cost() { return cost_; }

 private:
  using Mode = Tracee::Mode;

  // tracer.cc
  Result<Tracee*> seize(int tid, Mode mode);
  void set_mode(Tracee& tracee, Mode mode) const;
  void resume(Tracee& tracee, int signal = 0);
  bool try_to_leave(Tracee& tracee);
  void detach(Tracee& tracee, int signal = 0);
  void release_process(int pid, bool tells_runtime);
  void handle_event_stop(Tracee& tracee, int status);
  void handle_new_task(Tracee& creator, int event);
  void start_new_task(Tracee& tracee);
  Status handle_exec(int pid);

  // job_stops.cc
  void begin_call(Tracee& tracee, Registers& registers);
  void end_call(Tracee& tracee, Registers& registers, DivertTrigger divert);
  void handle_signal(Tracee& tracee, Registers& registers, DivertTrigger divert);
  bool pass_to_main_thread(const Tracee& tracee, const siginfo_t& info);

  // commands.cc
  void run_command(Tracee& tracee, TracerCommand command, const SystemCall& arguments = {});
  void free_stack(Tracee& tracee);
  void handle_trap(Tracee& tracee, Registers& registers);
  void end_command(Tracee& tracee, const Trap& trap);

  // attach.cc
  Status hold_tree(int pid, Vector<int>& processes);
  Status hold_thread(int tid);
  Status adopt_held_threads();
  Status start_runtime_in(int pid, std::span<const String> environment);
  void await_command(int tid);

  SignalSet triggers() const { return settings_.evict_on | settings_.save_on; }

  Settings settings_;
  Tracees tracees_;
  TracingCost cost_;
  bool is_attached_ = false;
  bool has_unknown_wait_ = false;
  bool is_releasing_all_ = false;
};

}  // namespace cr
