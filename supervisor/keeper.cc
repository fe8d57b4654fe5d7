#include "supervisor/keeper.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include "ckpt/proc/processes.h"
#include "ckpt/proc/stat.h"
#include "ckpt/record/encoding.h"
#include "ckpt/state/process/signal_state.h"
#include "ckpt/sys/clock.h"
#include "supervisor/child_changes.h"
#include "supervisor/input_watch.h"
#include "supervisor/kill_children.h"
#include "supervisor/link_server.h"
#include "supervisor/signal_relay.h"
#include "supervisor/tracer/tracer.h"
#include "supervisor/unprotected_processes.h"

namespace cr {
namespace {

// When the leader is stopped, the supervisor stops itself too, and the keeper wakes it with a
// message once the leader runs again. That message is lost if it comes just before the supervisor
// stops, so it is repeated at this interval.
constexpr int64_t kWakeUpInterval = 20 * kMillisecond;
// How long the keeper serves its tracees before it turns to its other work.
constexpr int64_t kTracingSlice = kMillisecond;

void kill_job() {
  kill_children([](int /*pid*/) { return true; });
}

bool is_saver(int pid) {
  const Result<ProcessStat> stat = read_stat(pid);
  return stat.ok() && stat->name == kSaverName;
}

LeadersGroup leaders_group(const JobContext& context, SupervisorOrigin origin) {
  if (!context.origin.leads_group) return LeadersGroup::kNone;
  return origin.leads_group ? LeadersGroup::kSupervisors : LeadersGroup::kShared;
}

class Keeper {
 public:
  Keeper(int leader, bool is_attached, const Settings& settings, LeadersGroup leaders_group,
         const Channel& supervisor, LinkServer& link, int signals, InputWatch& input,
         Tracer& tracer)
      : leader_(leader),
        is_attached_(is_attached),
        ancestor_(is_attached ? leader : own_pid()),
        triggers_(settings.evict_on | settings.save_on),
        is_trial_(settings.is_trial),
        traces_new_programs_(!settings.no_trace),
        leaders_group_(leaders_group),
        supervisor_(supervisor),
        link_(link),
        signals_(signals),
        input_(input),
        tracer_(tracer),
        unprotected_(ancestor_, settings, supervisor),
        relay_(leader, ancestor_, settings, supervisor, unprotected_) {}

  [[noreturn]] void run() {
    for (;;) {
      input_.poll_end();
      take_signals();
      reap();
      handle_messages();
      if (is_attached_ && !end_ && sys(SYS_kill, leader_, 0) == -ESRCH) release_job();
      if (end_) take_signals();  // The job's last reports may have come just before its end.
      const int64_t next_check = unprotected_.check();
      end_job_if_damaged();
      if (const std::optional<String> advice = tracer_.cost().take_warning())
        send_warning(supervisor_, *advice);
      const bool must_wake = unanswered_stops_ > 0 && !leader_stopped_;
      if (must_wake) send_message(supervisor_, {.kind = KeeperMessage::Kind::kWakeUp});
      if (end_ && !must_wake) finish(*end_);
      const int64_t pause = std::min(next_check, end_ ? INT64_MAX : relay_.send_requests());
      if (const int64_t now = monotonic_now(); !has_unread_signal()) {
        unprotected_.note_no_signal_until(now);
      }
      const int64_t timeout = must_wake ? kWakeUpInterval : pause;
      link_.wait({signals_, supervisor_.fd(), input_.fd()}, has_more_to_reap_ ? 0 : timeout);
    }
  }

  // Lets the tracees go, and ends the keeper with this last message.
  [[noreturn]] void leave(KeeperMessage last) {
    is_releasing_ = true;
    for (tracer_.release_all(); tracer_.remaining() == Tracer::Remaining::kLeaving;) {
      take_signals();
      reap();
      if (!has_more_to_reap_) link_.wait({signals_}, kWakeUpInterval);
    }
    // The kernel kills every process of a pid namespace when its init exits, so a keeper that is
    // the init stays until the last process has ended.
    const auto is_needed = [&] {
      return (own_pid() == 1 && has_children()) || tracer_.remaining() != Tracer::Remaining::kNone;
    };
    last.keeper_stays = is_needed();
    const int channel = supervisor_.fd();
    close_all_except({&channel, 1});
    send_message(supervisor_, last);
    for (int status = 0; last.keeper_stays && is_needed();) {
      const long id = sys_retry(SYS_wait4, -1, &status, __WALL, nullptr);
      if (id < 0) break;
      note_change(static_cast<int>(id), status);
    }
    exit_process(0);
  }

 private:
  bool has_unread_signal() const { return wait_readable(signals_, 0); }

  // Returns nullopt, which puts the question off, while the keeper has a signal that it has not
  // judged yet. That signal may be the trigger that explains why a process has ended.
  // `holds_signal` says that the caller has read such a signal.
  std::optional<Bytes> answer_whether_intact(bool holds_signal) {
    if (holds_signal) return std::nullopt;
    unprotected_.refresh_all();
    if (has_unread_signal()) return std::nullopt;
    return Bytes{!unprotected_.find_damage() && !unprotected_.is_damage_undecided()};
  }

  // Depending on the query's kind, `query.argument` holds a process id, a signal, a descriptor or a
  // System V id. ckpt/protocol/supervisor_link.h says which.
  Bytes answer(const SupervisorQuery& query) {
    using Kind = SupervisorQuery::Kind;
    switch (query.kind) {
      case Kind::kWasSender:
        return {relay_.was_sender(query.argument)};
      case Kind::kWasMember:
        return {std::ranges::count(last_reaped_, query.argument) != 0};
      case Kind::kLeadersGroup:
        return {static_cast<uint8_t>(leaders_group_)};
      case Kind::kSignalGroup:
        signal_leaders_group(query.argument);
        return {1};
      case Kind::kAnnounce:
        relay_.note_sender(query.argument);
        break;
      case Kind::kUnprotected:
        // A process that has entered a pid namespace of its own reports an id that names an
        // unrelated process here.
        if (check_ancestry(query.argument, ancestor_) != Ancestry::kUnrelated) {
          unprotected_.note_announced(query.argument);
        }
        break;
      case Kind::kTraceExec:
      case Kind::kTraceGoProgram:
      case Kind::kTraceResumed:
        return {begin_tracing(query)};
      case Kind::kStopTracing:
        tracer_.stop_tracing(query.argument);
        return {1};
      case Kind::kTracedState:
        return {static_cast<uint8_t>(tracer_.state_of(query.argument))};
      case Kind::kReaped:
      case Kind::kReapedKilled:
        note_reaped(query.argument, query.kind == Kind::kReapedKilled);
        break;
      case Kind::kTriggerArrived:
        relay_.member_received(query.argument);
        break;
      case Kind::kReplacedHandler:
        unprotected_.note_replaced_handler(query.argument);
        break;
      case Kind::kIsInputCut: {
        const std::optional<int64_t> end = input_.poll_end();
        return {end && unprotected_.coincides_with_broadcast(*end)};
      }
      case Kind::kGotSystemVMemory:
      case Kind::kGotSystemVSemaphores:
      case Kind::kGotSystemVQueue:
        note_system_v_id(query);
        break;
      case Kind::kSystemVIds:
        return encode(system_v_ids_);
      default:
        give_warning(query);
    }
    return {};
  }

  // A process of the job announces itself before it sends a trigger signal. So the job's queries
  // are read after a signal has arrived and before it is judged.
  void take_signals() {
    for (;;) {
      const std::optional<ReceivedSignal> received = next_signal(signals_);
      link_.serve([&](const SupervisorQuery& query, const Channel& /*client*/) {
        return query.kind == SupervisorQuery::Kind::kIsIntact
                   ? answer_whether_intact(received.has_value())
                   : answer(query);
      });
      if (!received) return;
      relay_.keeper_received(*received);
    }
  }

  bool begin_tracing(const SupervisorQuery& query) {
    if (check_ancestry(query.argument, ancestor_) != Ancestry::kDescendant) return false;
    if (query.kind == SupervisorQuery::Kind::kTraceResumed)
      return tracer_.trace_resumed(query.argument).ok();
    if (!traces_new_programs_) return false;
    const bool is_dynamic = query.kind == SupervisorQuery::Kind::kTraceGoProgram;
    const Status traced = tracer_.trace_exec(query.argument, is_dynamic);
    if (!traced.ok() && !is_dynamic) warn_of_untraced_program(traced.error());
    return traced.ok();
  }

  void warn_of_untraced_program(const Error& cause) {
    if (std::exchange(has_warned_of_untraced_, true)) return;
    send_warning(supervisor_,
                 cat("the job starts a static program, and cannot be saved or take its "
                     "files back while such a program runs: ",
                     cause.message));
  }

  // Follows the same rules as is_trigger_from_outside() in the runtime.
  bool divert_trigger(const Tracee& tracee, const siginfo_t& info) {
    if (end_ || is_releasing_) return false;
    take_signals();  // The sender may have announced itself.
    if (info.si_code == SI_KERNEL ? is_jobs_own_kernel_signal(info.si_signo) : !has_sender(info))
      return false;
    if (const int sender = info.si_pid; has_sender(info) && sender != 0) {
      // A parent-death signal comes in the name of a parent that may be gone.
      if (sender == tracee.parent && tracee.pid != leader_) return false;
      const Ancestry kin = check_ancestry(sender, ancestor_);
      if (kin == Ancestry::kDescendant || (kin == Ancestry::kGone && relay_.was_sender(sender)))
        return false;
    }
    relay_.member_received(info.si_signo);
    siginfo_t request = request_info({RequestKind::kTrigger, static_cast<uint64_t>(info.si_signo)});
    request.si_pid = tracee.pid;
    sys(SYS_rt_sigqueueinfo, tracee.pid, kControlSignal, &request);
    return true;
  }

  void give_warning(const SupervisorQuery& query) {
    const Text warning = warning_for(query.kind);
    if (warning.empty() || (query.kind == SupervisorQuery::Kind::kAsksForIoUring && !is_trial_))
      return;
    if (names_descriptor(query.kind))
      return send_warning(supervisor_, cat("descriptor ", query.argument, ' ', warning));
    if (std::ranges::count(given_warnings_, query.kind) != 0) return;
    given_warnings_.push_back(query.kind);
    send_warning(supervisor_, String(warning));
  }

  // A System V object outlives the process that has made it, so the keeper remembers its id.
  void note_system_v_id(const SupervisorQuery& query) {
    // An id replaces any earlier id in its slot of the kernel's table.
    constexpr int kSlots = 32768;
    constexpr auto kFirst = static_cast<size_t>(SupervisorQuery::Kind::kGotSystemVMemory);
    Vector<int>& ids = system_v_ids_.of_type[static_cast<size_t>(query.kind) - kFirst];
    std::erase_if(ids, [&](int id) { return id % kSlots == query.argument % kSlots; });
    ids.push_back(query.argument);
  }

  void signal_leaders_group(int signal) const {
    const long group = sys(SYS_getpgid, leader_);
    for (int pid : list_descendants(ancestor_)) {
      if (sys(SYS_getpgid, pid) == group) sys(SYS_kill, pid, signal);
    }
  }

  void note_reaped(int pid, bool killed_by_trigger) {
    last_reaped_[reaped_count_++ % last_reaped_.size()] = pid;
    unprotected_.note_end(pid, killed_by_trigger);
  }

  // The job ends as it would have without ckpt: by the signal, unless the leader itself has failed.
  void end_job_if_damaged() {
    std::optional<Damage> damage = unprotected_.find_damage();
    if (!damage || evicted_ || is_damaged_) return;
    if (is_attached_) kill_tree(leader_);
    kill_job();
    is_damaged_ = true;
    leader_stopped_ = false;
    if (damage->pid != leader_ || end_.value_or(0) == 0) end_ = W_EXITCODE(0, damage->signal);
    send_message(supervisor_,
                 {.kind = KeeperMessage::Kind::kDamaged, .text = std::move(damage->message)});
  }

  void handle_messages() {
    while (const std::optional<KeeperMessage> message = next_message(supervisor_)) {
      if (message->kind == KeeperMessage::Kind::kPeerGone) {
        if (is_attached_) release_job();
        kill_job();
        exit_process(kExitFailed);
      } else if (message->kind == KeeperMessage::Kind::kEvicted) {
        evicted_ = true;
      } else if (message->kind == KeeperMessage::Kind::kAwake) {
        unanswered_stops_--;
        relay_.supervisor_woke();
      } else if (is_attached_ && ends_attachment(message->received.signal)) {
        release_job();
      } else if (!end_) {
        take_signals();
        relay_.supervisor_received(message->received);
        reap();  // A child's SIGCHLD may have been among those signals.
      }
    }
  }

  bool ends_attachment(int signal) const {
    return !has_signal(triggers_, signal) &&
           (signal == SIGINT || signal == SIGHUP || signal == SIGQUIT || signal == SIGTERM);
  }

  // A tracee waits for the keeper at each of its system calls. So the keeper stays here for a
  // while, where it reacts sooner than in its main loop.
  void reap() {
    const int64_t deadline = monotonic_now() + kTracingSlice;
    for (bool has_traced = false;;) {
      const Vector<Change> changes = collect_changes();
      for (const Change& change : changes) has_traced |= note_change(change.id, change.status);
      // Handling a change may have read the SIGCHLD of a later one, so an empty look comes last.
      has_more_to_reap_ = has_traced && !changes.empty() && monotonic_now() > deadline;
      if (has_more_to_reap_) break;
      if (changes.empty() && !(has_traced && await_child_signal(deadline - monotonic_now()))) break;
    }
    // Asked of any tracee, WCONTINUED would take the news from that tracee's own parent.
    siginfo_t continued{};
    if (leader_stopped_) sys(SYS_waitid, P_PID, leader_, &continued, WCONTINUED | WNOHANG, nullptr);
    if (continued.si_pid != 0) leader_stopped_ = false;
  }

  // Returns whether the change was a stop for the tracer.
  bool note_change(int id, int status) {
    const bool is_for_tracer = tracer_.is_own_stop(id, status);
    if (is_for_tracer) {
      const Status handled =
          tracer_.handle_stop(id, status, [&](const Tracee& tracee, const siginfo_t& info) {
            return divert_trigger(tracee, info);
          });
      if (!handled.ok()) {
        warn_of_untraced_program(handled.error());
        unprotected_.note_announced(id);
      }
      if (id == leader_) leader_stopped_ = false;
    }
    const std::optional<int> seen = is_for_tracer ? Tracer::as_job_control_stop(status) : status;
    if (seen && !WIFSTOPPED(*seen) && tracer_.handle_end(id, *seen))
      note_reaped(id, killing_trigger(*seen, triggers_) != 0);
    if (!seen || id != leader_) return is_for_tracer;
    // The shell that has started an attached job sees its stops directly.
    leader_stopped_ = WIFSTOPPED(*seen) && !is_attached_;
    if (leader_stopped_) {
      unanswered_stops_++;
      send_message(supervisor_, {.kind = KeeperMessage::Kind::kStopped, .number = WSTOPSIG(*seen)});
    } else if (!WIFSTOPPED(*seen)) {
      end_ = seen;
    }
    return is_for_tracer;
  }

  // An attached job has lived without ckpt before, and goes on that way.
  [[noreturn]] void release_job() { leave({.kind = KeeperMessage::Kind::kReleased}); }

  // Processes that outlive the leader run on, as they would without ckpt. But an image must not
  // appear after the job's end, and a leader that was killed may have left the others stopped.
  [[noreturn]] void finish(int status) {
    if (evicted_ || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)) kill_job();
    kill_children([](int pid) { return is_saver(pid); });
    leave({.kind = KeeperMessage::Kind::kEnded, .number = status});
  }

  int leader_;
  bool is_attached_;
  int ancestor_;  // Of all processes of the job.
  SignalSet triggers_;
  bool is_trial_;
  bool traces_new_programs_;
  LeadersGroup leaders_group_;
  const Channel& supervisor_;
  LinkServer& link_;
  int signals_;
  InputWatch& input_;
  Tracer& tracer_;
  SystemVIds system_v_ids_;
  Vector<SupervisorQuery::Kind> given_warnings_;
  UnprotectedProcesses unprotected_;
  SignalRelay relay_;
  std::array<int, 256> last_reaped_{};
  size_t reaped_count_ = 0;
  bool has_more_to_reap_ = false;
  bool has_warned_of_untraced_ = false;
  bool is_releasing_ = false;
  bool is_damaged_ = false;
  bool evicted_ = false;
  bool leader_stopped_ = false;
  // How many kStopped messages the supervisor has yet to answer with kAwake.
  int unanswered_stops_ = 0;
  std::optional<int> end_;  // The job's wait status, once the job has ended.
};

KeeperMessage failure_message(const Error& error) {
  return {.kind = KeeperMessage::Kind::kFailed, .number = error.exit_status, .text = error.message};
}

Error start_and_keep(const JobContext& context, const JobStart& start, SupervisorOrigin origin,
                     const Channel& supervisor) {
  sys(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1);
  // A stopped keeper would not see that the supervisor has been killed.
  sys(SYS_prctl, PR_SET_PDEATHSIG, SIGCONT);
  CR_ASSIGN(LinkServer link, LinkServer::open(keeper_socket(context.supervisor)));
  CR_ASSIGN(const Fd signals, open_signal_queue());
  // The leader does not exist yet, so it has no copy of what the group was sent so far. The keeper
  // drops its own copies, which makes the supervisor's count as sent to the supervisor alone.
  while (next_signal(signals.get())) {
  }
  CR_ASSIGN(const int leader, start.start_leader(origin.caller_mask));
  sys(SYS_prctl, PR_SET_NAME, String(kKeeperName).c_str());
  // A SIGKILL for the command's process group must leave the keeper to release the job.
  if (start.attaches) sys(SYS_setsid);
  Tracer tracer(context.settings);
  const Status attached = start.attaches ? tracer.attach(leader, context) : Status();
  if (attached.ok()) send_message(supervisor, {.kind = KeeperMessage::Kind::kStarted});
  if (attached.ok() && tracer.has_unknown_wait()) {
    send_warning(supervisor,
                 "the job is in a timed wait that an earlier stop has interrupted. A checkpoint "
                 "before that wait is over makes it fail with EINTR");
  }
  if (start.after_start) (*start.after_start)();
  InputWatch input;
  Vector<int> kept = {supervisor.fd(), link.fd(), signals.get()};
  if (input.fd() >= 0) kept.push_back(input.fd());
  // If the supervisor is killed, the image stays locked until every process that could still write
  // it is gone.
  if (context.lock_descriptor >= 0) kept.push_back(context.lock_descriptor);
  close_all_except(kept);
  set_log_descriptor(-1);
  Keeper keeper(leader, start.attaches, context.settings, leaders_group(context, origin),
                supervisor, link, signals.get(), input, tracer);
  if (attached.ok()) keeper.run();
  keeper.leave(failure_message(attached.error()));
}

}  // namespace

void run_keeper(const JobContext& context, const JobStart& start, SupervisorOrigin origin,
                const Channel& supervisor) {
  const Error error = start_and_keep(context, start, origin, supervisor);
  kill_job();
  send_message(supervisor, failure_message(error));
  exit_process(kExitFailed);
}

}  // namespace cr
