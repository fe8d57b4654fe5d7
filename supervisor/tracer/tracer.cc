// The life of a tracee: how it is seized, forks, executes programs and is released.
#include "supervisor/tracer/tracer.h"

#include <sched.h>
#include <sys/wait.h>

#include "ckpt/proc/stat.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/forced.h"
#include "supervisor/tracer/injection.h"
#include "supervisor/tracer/ptrace.h"
#include "supervisor/tracer/rseq.h"

namespace cr {
namespace {

using Mode = Tracee::Mode;

int event_of(int status) { return status >> 16; }

// The runtime's helper threads and its saver are no part of the job, and are not traced.
int options_for(Mode mode) {
  constexpr int kAlways = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC;
  if (mode == Mode::kInCommand || mode == Mode::kInHandler || mode == Mode::kAttaching)
    return kAlways;
  if (mode == Mode::kPreloaded) return kAlways | PTRACE_O_TRACEVFORK;
  return kAlways | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEFORK | PTRACE_O_TRACECLONE;
}

bool is_alive(int tid) {
  const char state = read_stat(tid, tid).value_or({.state = 'X'}).state;
  return state != 'Z' && state != 'X';
}

// For a thread that is stopped in a call that has made a task.
bool has_shared_its_memory(int tid, int event) {
  Registers registers;
  registers.read(tid);
  const SystemCall call = registers.call();
  if (call.number == SYS_clone) return (call.arguments[0] & CLONE_VM) != 0;
  const std::optional<uint64_t> flags =
      call.number == SYS_clone3 ? read_value<uint64_t>(tid, call.arguments[0]) : std::nullopt;
  return flags ? (*flags & CLONE_VM) != 0 : event != PTRACE_EVENT_FORK;
}

}  // namespace

Result<Tracee*> Tracer::seize(int tid, Mode mode) {
  const long seized = forced("no-ptrace") ? -EPERM : trace(PTRACE_SEIZE, tid, 0, options_for(mode));
  if (seized == -ESRCH || (seized < 0 && !is_alive(tid))) return nullptr;
  if (seized < 0) return failure(explain_refused_trace(tid));
  const int pid = read_status_number(tid, "Tgid");
  return &tracees_.add({.tid = tid,
                        .pid = pid,
                        .parent = read_status_number(tid, "PPid"),
                        .mode = mode,
                        .memory_owner = pid,
                        .must_leave = is_releasing_all_});
}

Status Tracer::trace_exec(int tid, bool is_dynamic) {
  Tracee* tracee = tracees_.find(tid);
  if (tracee == nullptr) {
    CR_ASSIGN(tracee, seize(tid, Mode::kPreloaded));
  }
  if (tracee == nullptr) return {};
  tracee->must_leave = is_releasing_all_;
  tracee->wants_injection = is_dynamic;
  return {};
}

void Tracer::stop_tracing(int tid) {
  Tracee* const tracee = tracees_.find(tid);
  if (tracee == nullptr || tracee->mode != Mode::kPreloaded) return;
  tracee->must_leave = true;
  trace(PTRACE_INTERRUPT, tid);
}

// Each thread says where the runtime is when it leaves the handler.
Status Tracer::trace_resumed(int pid) {
  CR_ASSIGN(const Vector<int> threads, list_numbered(cat("/proc/", pid, "/task")));
  for (const int tid : threads) {
    if (tracees_.find(tid) == nullptr) CR_TRY(seize(tid, Mode::kInHandler));
  }
  return {};
}

TracedState Tracer::state_of(int pid) const {
  const Tracee* const tracee = tracees_.find(pid);
  if (tracee == nullptr) return TracedState::kNotTraced;
  return tracee->is_stopped ? TracedState::kStopped : TracedState::kRunning;
}

// The first stop of a new task may be reported before the event that tells of it.
bool Tracer::is_own_stop(int tid, int status) const {
  return WIFSTOPPED(status) && (event_of(status) != 0 || tracees_.find(tid) != nullptr);
}

std::optional<int> Tracer::as_job_control_stop(int status) {
  if (event_of(status) != PTRACE_EVENT_STOP || WSTOPSIG(status) == SIGTRAP) return std::nullopt;
  return W_STOPCODE(WSTOPSIG(status));
}

Status Tracer::handle_stop(int tid, int status, DivertTrigger divert) {
  const int event = event_of(status);
  if (event == PTRACE_EVENT_EXEC) return handle_exec(tid);
  Tracee* const tracee = tracees_.find(tid);
  Registers registers;
  if (tracee == nullptr) {
    tracees_.add({.tid = tid,
                  .mode = Mode::kUnclaimed,
                  .is_stopped = as_job_control_stop(status).has_value()});
  } else if (event == PTRACE_EVENT_STOP) {
    handle_event_stop(*tracee, status);
  } else if (event != 0) {
    handle_new_task(*tracee, event);
  } else if (!registers.read(tid)) {
    return {};
  } else if (WSTOPSIG(status) != kSystemCallStop) {
    handle_signal(*tracee, registers, divert);
  } else if (std::exchange(tracee->is_in_call, !tracee->is_in_call)) {
    end_call(*tracee, registers, divert);
  } else {
    begin_call(*tracee, registers);
  }
  return {};
}

bool Tracer::handle_end(int tid, int status) {
  Tracee* const tracee = tracees_.find(tid);
  if (tracee == nullptr) return true;
  const bool is_process = tracee->pid == tid;
  free_stack(*tracee);
  tracees_.remove(tid);
  if (!is_process) return false;
  // A process that is killed in the middle of a fork never tells of its child, which the keeper
  // then adopts. That child runs on untraced, and checkpoints fail until it has ended.
  for (const int other : WIFSIGNALED(status) ? tracees_.threads_of(0) : Vector<int>()) {
    if (read_status_number(other, "Tgid") == other &&
        read_status_number(other, "PPid") == own_pid())
      detach(*tracees_.find(other));
  }
  return true;
}

void Tracer::set_mode(Tracee& tracee, Mode mode) const {
  if (options_for(mode) != options_for(tracee.mode))
    trace(PTRACE_SETOPTIONS, tracee.tid, 0, options_for(mode));
  tracee.mode = mode;
  tracee.is_in_call = false;
}

void Tracer::resume(Tracee& tracee, int signal) {
  if (tracee.must_leave && tracee.mode == Mode::kPreloaded) return detach(tracee, signal);
  if (tracee.must_leave && tracee.mode == Mode::kInJob && !tracee.is_in_handler_frame) {
    if (!tracee.is_in_call && signal == 0 && try_to_leave(tracee)) return;
    // Any stop uses up an earlier request for one.
    if (!tracee.call.is_half_done()) trace(PTRACE_INTERRUPT, tracee.tid);
  }
  trace(tracee.mode == Mode::kInJob ? PTRACE_SYSCALL : PTRACE_CONT, tracee.tid, 0, signal);
}

// Stopping the thread may have cut a transfer short. That is finished first, however long it takes.
bool Tracer::try_to_leave(Tracee& tracee) {
  Registers registers;
  registers.read(tracee.tid);
  if (std::exchange(tracee.tells_runtime, false)) {
    abort_rseq_section(tracee.tid, registers);
    registers.write(tracee.tid);
    run_command(tracee, TracerCommand::kRelease);
    return true;
  }
  if (tracee.call.is_half_done()) return false;
  if (tracee.call.leave_to_kernel(registers)) registers.write(tracee.tid);
  detach(tracee);
  return true;
}

void Tracer::detach(Tracee& tracee, int signal) {
  // A tracee that has been killed meanwhile stays one until it has been reaped.
  if (trace(PTRACE_DETACH, tracee.tid, 0, signal) == 0) tracees_.remove(tracee.tid);
}

void Tracer::release_process(int pid, bool tells_runtime) {
  for (const int tid : tracees_.threads_of(pid)) {
    Tracee& tracee = *tracees_.find(tid);
    if (std::exchange(tracee.must_leave, true)) continue;
    if (tells_runtime && tracee.mode != Mode::kPreloaded && is_alive(tid))
      tracee.tells_runtime = std::exchange(tells_runtime, false);
    trace(PTRACE_INTERRUPT, tid);
  }
}

void Tracer::release_all() {
  is_releasing_all_ = true;
  for (const Tracees::Pointer& tracee : tracees_.all()) release_process(tracee->pid, true);
}

// A main thread that has exited never stops again, and the keeper may have reaped others itself.
Tracer::Remaining Tracer::remaining() const {
  Remaining found = Remaining::kNone;
  for (const Tracees::Pointer& tracee : tracees_.all()) {
    if (tracee->mode == Mode::kUnclaimed || !is_alive(tracee->tid)) continue;
    if (tracee->mode != Mode::kInJob || !tracee->call.is_half_done()) return Remaining::kLeaving;
    found = Remaining::kTransfers;
  }
  return found;
}

void Tracer::handle_event_stop(Tracee& tracee, int status) {
  tracee.is_stopped = as_job_control_stop(status).has_value();
  if (tracee.mode == Mode::kNew) return start_new_task(tracee);
  if (!tracee.is_stopped || (tracee.must_leave && !tracee.call.is_half_done())) {
    resume(tracee);  // The kernel stops a released thread again once it is detached.
  } else {
    trace(PTRACE_LISTEN, tracee.tid);
  }
}

namespace {

// The seccomp filters that a thread has beyond those of the tracer, or -1 if that is unknown.
long count_own_filters(int tid) {
  const auto count = [](const String& path) {
    const String status = read_file(path).value_or({});
    return parse_signed(find_field(status, "Seccomp_filters").value_or("")).value_or(-1);
  };
  const long all = count(cat("/proc/", tid, "/status"));
  return all <= 0 ? all : all - count("/proc/self/status");
}

}  // namespace

void Tracer::handle_new_task(Tracee& creator, int event) {
  const int tid = event_message_of(creator.tid);
  const Tracee* const unclaimed = tracees_.find(tid);
  const bool has_stopped = unclaimed != nullptr;
  const bool is_thread = sys(SYS_tgkill, creator.pid, tid, 0) == 0;
  const bool shares_memory = is_thread || has_shared_its_memory(creator.tid, event);
  Tracee task{.tid = tid,
              .pid = is_thread ? creator.pid : tid,
              .parent = is_thread ? creator.parent : creator.pid,
              .mode = Mode::kNew,
              .runtime = creator.runtime,
              .memory_owner = shares_memory ? creator.memory_owner : tid,
              .is_stopped = has_stopped && unclaimed->is_stopped,
              .must_leave = creator.must_leave && (is_thread || creator.mode != Mode::kPreloaded),
              .tells_runtime = creator.must_leave && !shares_memory,
              .arguments = {0, {creator.tid}}};
  if (is_thread) task.command = TracerCommand::kNewThread;
  if (is_thread && task.runtime.entry != 0)
    task.arguments.arguments[1] = count_own_filters(creator.tid);
  if (!shares_memory) task.command = TracerCommand::kNewProcess;
  resume(creator);
  if (tid == 0) return;  // The creator has been killed.
  Tracee& added = tracees_.add(task);
  if (has_stopped) start_new_task(added);
}

void Tracer::start_new_task(Tracee& tracee) {
  if (tracee.is_stopped && !tracee.must_leave) {
    trace(PTRACE_LISTEN, tracee.tid);
  } else if (tracee.runtime.entry == 0) {
    set_mode(tracee, Mode::kPreloaded);
    // The runtime's helper threads are made with CLONE_VFORK, and start no program.
    tracee.tid != tracee.pid ? detach(tracee) : resume(tracee);
  } else if (tracee.command) {
    run_command(tracee, *tracee.command, tracee.arguments);
  } else {
    set_mode(tracee, Mode::kInJob);
    resume(tracee);
  }
}

// Whichever thread has made the call, it now has the id of the process.
Status Tracer::handle_exec(int pid) {
  Tracee* const caller = tracees_.find(event_message_of(pid));
  if (caller == nullptr) return {};
  if (caller->mode == Mode::kInCommand) set_signal_mask_of(pid, caller->exec_mask);
  // All of an attached job is traced, so that the tracer can take all of ckpt out of it again.
  const bool even_if_dynamic = is_attached_ || caller->wants_injection;
  const Tracee fresh{.tid = pid,
                     .pid = pid,
                     .parent = caller->parent,
                     .mode = caller->mode,
                     .memory_owner = pid,
                     .must_leave = is_releasing_all_,
                     .tells_runtime = is_releasing_all_};
  free_stack(*caller);
  tracees_.remove(caller->tid);
  Tracee& tracee = tracees_.add(fresh);
  set_mode(tracee, Mode::kPreloaded);
  Status injected;
  if (can_take_runtime(pid, even_if_dynamic)) {
    if (!finish_exec(pid).ok()) return {};
    Result<InjectedRuntime> runtime = inject_runtime(pid);
    if (Registers registers; runtime.ok() && registers.read(pid)) {
      tracee.runtime = *runtime;
      run_command(tracee, TracerCommand::kStart, {0, {syscall_word(registers.stack_pointer())}});
      return {};
    }
    if (!runtime.ok() && is_alive(pid)) injected = std::move(runtime.error());
    set_signal_mask_of(pid, signal_mask_of(pid) & ~triggers());
  }
  detach(tracee);
  return injected;
}

}  // namespace cr
