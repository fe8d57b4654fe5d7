#include "supervisor/keeper.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include "ckpt/proc/processes.h"
#include "ckpt/proc/stat.h"
#include "ckpt/record/encoding.h"
#include "ckpt/sys/clock.h"
#include "supervisor/input_watch.h"
#include "supervisor/kill_children.h"
#include "supervisor/link_server.h"
#include "supervisor/signal_relay.h"
#include "supervisor/unprotected_processes.h"

namespace cr {
namespace {

// When the leader is stopped, the supervisor stops itself too, and the keeper wakes it with a
// message once the leader runs again. That message is lost if it comes just before the supervisor
// stops, so it is repeated at this interval.
constexpr int64_t kWakeUpInterval = 20 * kMillisecond;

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
  Keeper(int leader, const Settings& settings, LeadersGroup leaders_group,
         const Channel& supervisor, LinkServer& link, int signals, InputWatch& input)
      : leader_(leader),
        triggers_(settings.evict_on | settings.save_on),
        is_trial_(settings.is_trial),
        leaders_group_(leaders_group),
        supervisor_(supervisor),
        link_(link),
        signals_(signals),
        input_(input),
        unprotected_(settings, supervisor),
        relay_(leader, settings, supervisor, unprotected_) {}

  [[noreturn]] void run() {
    for (;;) {
      input_.poll_end();
      take_signals();
      reap();
      handle_messages();
      if (end_) take_signals();  // The job's last reports may have come just before its end.
      const int64_t next_check = unprotected_.check();
      end_job_if_damaged();
      const bool must_wake = unanswered_stops_ > 0 && !leader_stopped_;
      if (must_wake) send_message(supervisor_, {.kind = KeeperMessage::Kind::kWakeUp});
      if (end_ && !must_wake) finish(*end_);
      const int64_t pause = std::min(next_check, end_ ? INT64_MAX : relay_.send_requests());
      if (const int64_t now = monotonic_now(); !has_unread_signal()) {
        unprotected_.note_no_signal_until(now);
      }
      link_.wait({signals_, supervisor_.fd(), input_.fd()}, must_wake ? kWakeUpInterval : pause);
    }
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
        if (check_ancestry(query.argument, own_pid()) != Ancestry::kUnrelated) {
          unprotected_.note_announced(query.argument);
        }
        break;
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
    for (int pid : list_descendants(own_pid())) {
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
        kill_job();
        exit_process(kExitFailed);
      } else if (message->kind == KeeperMessage::Kind::kEvicted) {
        evicted_ = true;
      } else if (message->kind == KeeperMessage::Kind::kAwake) {
        unanswered_stops_--;
        relay_.supervisor_woke();
      } else if (!end_) {
        take_signals();
        relay_.supervisor_received(message->received);
        reap();  // A child's SIGCHLD may have been among those signals.
      }
    }
  }

  void reap() {
    constexpr int kAnyChange = WNOHANG | WUNTRACED | WCONTINUED | __WALL;
    int status = 0;
    for (long pid = 0; (pid = sys(SYS_wait4, -1, &status, kAnyChange, nullptr)) > 0;) {
      if (WIFEXITED(status) || WIFSIGNALED(status)) {
        note_reaped(static_cast<int>(pid), killing_trigger(status, triggers_) != 0);
      }
      if (pid != leader_) continue;
      leader_stopped_ = WIFSTOPPED(status);
      if (leader_stopped_) {
        unanswered_stops_++;
        send_message(supervisor_,
                     {.kind = KeeperMessage::Kind::kStopped, .number = WSTOPSIG(status)});
      } else if (!WIFCONTINUED(status)) {
        end_ = status;
      }
    }
  }

  // Processes that outlive the leader run on, as they would without ckpt. But an image must not
  // appear after the job's end, and a leader that was killed may have left the others stopped.
  [[noreturn]] void finish(int status) const {
    if (evicted_ || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)) kill_job();
    kill_children([](int pid) { return is_saver(pid); });
    // The kernel kills every process of a pid namespace when its init exits, so a keeper that is
    // the init stays until the last process has ended.
    const bool stays = own_pid() == 1 && has_children();
    const int channel = supervisor_.fd();
    close_all_except({&channel, 1});
    send_message(supervisor_, {.kind = stays ? KeeperMessage::Kind::kEndedKeeperStays
                                             : KeeperMessage::Kind::kEnded,
                               .number = status});
    while (stays && sys_retry(SYS_wait4, -1, nullptr, __WALL, nullptr) > 0) {
    }
    exit_process(0);
  }

  int leader_;
  SignalSet triggers_;
  bool is_trial_;
  LeadersGroup leaders_group_;
  const Channel& supervisor_;
  LinkServer& link_;
  int signals_;
  InputWatch& input_;
  SystemVIds system_v_ids_;
  Vector<SupervisorQuery::Kind> given_warnings_;
  UnprotectedProcesses unprotected_;
  SignalRelay relay_;
  std::array<int, 256> last_reaped_{};
  size_t reaped_count_ = 0;
  bool is_damaged_ = false;
  bool evicted_ = false;
  bool leader_stopped_ = false;
  // How many kStopped messages the supervisor has yet to answer with kAwake.
  int unanswered_stops_ = 0;
  std::optional<int> end_;  // The job's wait status, once the job has ended.
};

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
  send_message(supervisor, {.kind = KeeperMessage::Kind::kStarted});
  if (start.free_memory) (*start.free_memory)();
  InputWatch input;
  Vector<int> kept = {supervisor.fd(), link.fd(), signals.get()};
  if (input.fd() >= 0) kept.push_back(input.fd());
  // If the supervisor is killed, the image stays locked until every process that could still write
  // it is gone.
  if (context.lock_descriptor >= 0) kept.push_back(context.lock_descriptor);
  close_all_except(kept);
  set_log_descriptor(-1);
  Keeper(leader, context.settings, leaders_group(context, origin), supervisor, link, signals.get(),
         input)
      .run();
}

}  // namespace

void run_keeper(const JobContext& context, const JobStart& start, SupervisorOrigin origin,
                const Channel& supervisor) {
  const Error error = start_and_keep(context, start, origin, supervisor);
  kill_job();
  send_message(
      supervisor,
      {.kind = KeeperMessage::Kind::kFailed, .number = error.exit_status, .text = error.message});
  exit_process(kExitFailed);
}

}  // namespace cr
