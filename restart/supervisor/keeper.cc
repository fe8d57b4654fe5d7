#include "restart/supervisor/keeper.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include "ckpt/sys/clock.h"
#include "ckpt/sys/proc_stat.h"
#include "restart/supervisor/link_server.h"
#include "restart/supervisor/reaping.h"
#include "restart/supervisor/relay.h"

namespace cr {
namespace {

// A wake-up is lost if it comes just before the supervisor stops itself.
constexpr int64_t kWakeUpInterval = 20 * kMillisecond;

void kill_job() {
  kill_children([](int /*pid*/) { return true; });
}

bool is_saver(int pid) {
  const Result<ProcessStat> stat = read_stat(pid);
  return stat.ok() && stat->name == kSaverName;
}

class Keeper {
 public:
  Keeper(int leader, const Settings& settings, const Channel& supervisor, LinkServer& link,
         int signals)
      : leader_(leader),
        supervisor_(supervisor),
        link_(link),
        signals_(signals),
        relay_(leader, settings, supervisor) {}

  [[noreturn]] void run() {
    for (;;) {
      take_signals();
      reap();
      take_notes();
      const bool must_wake = unanswered_stops_ > 0 && !leader_stopped_;
      if (must_wake) send_note(supervisor_, {.kind = Note::Kind::kWakeUp});
      if (end_ && !must_wake) finish(*end_);
      const int64_t pause = end_ ? -1 : relay_.send_requests();
      link_.wait({signals_, supervisor_.fd()}, must_wake ? kWakeUpInterval : pause);
    }
  }

 private:
  void serve_link() {
    link_.serve([&](const Question& question, const Channel& /*client*/) -> Bytes {
      if (question.kind == Question::Kind::kWasSender) return {relay_.was_sender(question.pid)};
      if (question.kind == Question::Kind::kAnnounce) relay_.note_sender(question.pid);
      return {};
    });
  }

  // A sender announces itself before it signals, so the link is read between a signal's arrival and
  // the judgement of it.
  void take_signals() {
    for (;;) {
      const std::optional<Arrival> arrival = next_signal(signals_);
      serve_link();
      if (!arrival) return;
      relay_.keeper_received(*arrival);
    }
  }

  void take_notes() {
    while (const std::optional<Note> note = next_note(supervisor_)) {
      if (note->kind == Note::Kind::kPeerGone) {
        kill_job();
        exit_process(kExitFailed);
      } else if (note->kind == Note::Kind::kEvicted) {
        evicted_ = true;
      } else if (note->kind == Note::Kind::kAwake) {
        unanswered_stops_--;
        relay_.supervisor_woke();
      } else if (!end_) {
        take_signals();
        relay_.supervisor_received(note->arrival);
        reap();  // Its SIGCHLD may have been among the signals.
      }
    }
  }

  void reap() {
    constexpr int kAnyChange = WNOHANG | WUNTRACED | WCONTINUED | __WALL;
    int status = 0;
    for (long pid = 0; (pid = sys(SYS_wait4, -1, &status, kAnyChange, nullptr)) > 0;) {
      if (pid != leader_) continue;
      leader_stopped_ = WIFSTOPPED(status);
      if (leader_stopped_) {
        unanswered_stops_++;
        send_note(supervisor_, {.kind = Note::Kind::kStopped, .number = WSTOPSIG(status)});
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
    const bool stays = own_pid() == 1 && has_children();
    const int channel = supervisor_.fd();
    close_all_except({&channel, 1});
    send_note(supervisor_, {.kind = stays ? Note::Kind::kEndedKeeperStays : Note::Kind::kEnded,
                            .number = status});
    while (stays && sys_retry(SYS_wait4, -1, nullptr, __WALL, nullptr) > 0) {
    }
    exit_process(0);
  }

  int leader_;
  const Channel& supervisor_;
  LinkServer& link_;
  int signals_;
  Relay relay_;
  bool evicted_ = false;
  bool leader_stopped_ = false;
  int unanswered_stops_ = 0;
  std::optional<int> end_;
};

Error start_and_keep(const JobContext& context, const JobStart& start, SignalSet caller_mask,
                     const Channel& supervisor) {
  sys(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1);
  // A stopped keeper would not see that the supervisor has been killed.
  sys(SYS_prctl, PR_SET_PDEATHSIG, SIGCONT);
  CR_ASSIGN(LinkServer link, LinkServer::open(keeper_socket(context.supervisor)));
  CR_ASSIGN(const Fd signals, open_signal_queue());
  // The leader has no copy of what the group was sent so far, so the supervisor's must count.
  while (next_signal(signals.get())) {
  }
  CR_ASSIGN(const int leader, start.start_leader(caller_mask));
  // Not "ckpt": a signal sent to both processes by that name would pass for one to the group.
  sys(SYS_prctl, PR_SET_NAME, "job-keeper");
  Vector<int> kept = {supervisor.fd(), link.fd(), signals.get()};
  // If the supervisor is killed, the image stays locked until its last writer is gone.
  if (context.lock_descriptor >= 0) kept.push_back(context.lock_descriptor);
  close_all_except(kept);
  set_log_descriptor(-1);
  Keeper(leader, context.settings, supervisor, link, signals.get()).run();
}

}  // namespace

void run_keeper(const JobContext& context, const JobStart& start, SignalSet caller_mask,
                const Channel& supervisor) {
  const Error error = start_and_keep(context, start, caller_mask, supervisor);
  kill_job();
  send_note(supervisor,
            {.kind = Note::Kind::kFailed, .number = error.exit_status, .text = error.message});
  exit_process(kExitFailed);
}

}  // namespace cr
