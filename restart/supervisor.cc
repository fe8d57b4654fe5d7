#include "restart/supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "ckpt/job/processes.h"
#include "ckpt/job/request.h"
#include "ckpt/job/scheduler.h"
#include "ckpt/job/stream_readers.h"
#include "ckpt/job/terminal.h"
#include "ckpt/state/files/moved_directories.h"
#include "ckpt/sys/proc_stat.h"
#include "restart/supervisor/keeper.h"
#include "restart/supervisor/link_server.h"
#include "restart/supervisor/notes.h"
#include "restart/supervisor/reaping.h"

namespace cr {
namespace {

// A pipe must end when the job closes it, and a replaced image must give its space back.
void let_go_of_descriptors(Vector<int> kept) {
  kept.push_back(log_descriptor());
  std::erase(kept, -1);
  close_all_except(kept);
}

class Supervisor {
 public:
  Supervisor(const JobContext& context, const Channel& keeper, LinkServer& link, int signals)
      : context_(context), keeper_(keeper), link_(link), signals_(signals) {}

  bool evicted() const { return evicted_; }

  // Returns the note with which the keeper ended.
  Note run() {
    for (;;) {
      link_.wait({signals_, keeper_.fd()}, -1);
      link_.serve([&](const Question& question, const Channel& client) {
        return answer(question, client);
      });
      while (const std::optional<Arrival> arrival = next_signal(signals_)) {
        send_note(keeper_, {.kind = Note::Kind::kSignal, .arrival = *arrival});
      }
      while (std::optional<Note> note = next_note(keeper_)) {
        if (note->kind == Note::Kind::kStopped) {
          mirror_stop(note->number);
        } else if (note->kind == Note::Kind::kWarning) {
          log_warning(note->text);
        } else if (note->kind == Note::Kind::kDamaged) {
          write_log_line("", note->text);
        } else if (note->kind != Note::Kind::kWakeUp) {
          return std::move(*note);
        }
      }
    }
  }

 private:
  Bytes answer(const Question& question, const Channel& client) {
    if (question.kind == Question::Kind::kContext) return encode(context_);
    if (question.kind == Question::Kind::kTerminal) return encode(find_terminal_changes(context_));
    if (question.kind == Question::Kind::kEvicted) {
      evicted_ = true;
      send_note(keeper_, {.kind = Note::Kind::kEvicted});
      return {1};
    }
    const int log = log_descriptor();
    if (question.kind == Question::Kind::kLog) ignore(client.send(0, {}, {&log, 1}));
    return {};
  }

  // The leader may be continued on its own, and a keeper in a pid namespace cannot signal this
  // process. So the kernel is asked to send SIGCONT when the keeper writes.
  void mirror_stop(int signal) const {
    sys(SYS_fcntl, keeper_.fd(), F_SETOWN, own_pid());
    sys(SYS_fcntl, keeper_.fd(), F_SETSIG, SIGCONT);
    sys(SYS_fcntl, keeper_.fd(), F_SETFL, O_ASYNC);
    if (!wait_readable(keeper_.fd(), 0)) raise_with_default_action(signal);
    sys(SYS_fcntl, keeper_.fd(), F_SETFL, 0);
    send_note(keeper_, {.kind = Note::Kind::kAwake});
  }

  const JobContext& context_;
  const Channel& keeper_;
  LinkServer& link_;
  int signals_;
  bool evicted_ = false;
};

}  // namespace

void bear_marker() {
  static bool mapped = false;
  change_signal_mask(SIG_BLOCK, signal_bit(kControlSignal));
  // posix_spawn() leaves it ignored, which would pass for a program without the runtime. With a
  // handler, a linked program would pass for a job that cannot take the signal.
  set_action(kControlSignal, {});
  if (!mapped) mapped = map_marker() >= 0;
}

Result<JobEnd> supervise(JobContext& context, const JobStart& start) {
  const SignalSet caller_mask = change_signal_mask(SIG_BLOCK, kAllSignals);
  bear_marker();
  if (const int signal = await_stream_readers(context.settings)) {
    return JobEnd{.wait_status = W_EXITCODE(0, signal)};
  }
  set_action(SIGCHLD, {});  // If it were ignored, children would leave no status.
  // A script that ends in `exec ckpt` may have left children, which are no part of the job.
  const Vector<int> strangers =
      has_children() ? list_children(own_pid()).value_or({}) : Vector<int>();
  sys(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1);

  context.supervisor = random_nonce();
  CR_ASSIGN(auto ends, Channel::pair());
  CR_ASSIGN(const Fd signals, open_signal_queue());
  CR_ASSIGN(LinkServer link, LinkServer::open(context.supervisor));
  const bool leads_group = sys(SYS_getpgid, 0) == own_pid();
  CR_ASSIGN(const int keeper, start.fork_keeper());
  if (keeper == 0) {
    for (int fd : {ends.first.fd(), signals.get(), link.fd()}) sys(SYS_close, fd);
    run_keeper(context, start, {caller_mask, leads_group}, ends.second);
  }
  ends.second = {};
  let_go_of_descriptors({ends.first.fd(), signals.get(), link.fd(), context.lock_descriptor});

  Supervisor supervisor(context, ends.first, link, signals.get());
  Note last = supervisor.run();
  if (last.kind != Note::Kind::kEndedKeeperStays) {
    int status = 0;
    sys_retry(SYS_wait4, keeper, &status, __WALL, nullptr);
    if (last.kind == Note::Kind::kPeerGone) last.number = status;
  }
  if (last.kind == Note::Kind::kPeerGone) {
    kill_children(
        [&](int pid) { return std::count(strangers.begin(), strangers.end(), pid) == 0; });
  }
  // A program that is killed has no chance to put the terminal's modes back either.
  take_terminal_back(context, supervisor.evicted() || last.kind == Note::Kind::kFailed ||
                                  WIFSIGNALED(last.number));
  if (last.kind == Note::Kind::kFailed) {
    return Error{.message = std::move(last.text), .exit_status = last.number};
  }
  return JobEnd{.wait_status = last.number, .evicted = supervisor.evicted()};
}

void end_like(const JobEnd& end, const JobContext& context) {
  remove_directory_links(context);
  if (end.evicted) {
    if (const Status requeued = requeue_after_eviction(context); !requeued.ok()) {
      log_error(requeued.error());
    }
    exit_process(context.settings.exit_code);
  }
  if (!WIFSIGNALED(end.wait_status)) exit_process(WEXITSTATUS(end.wait_status));
  end_by_signal(WTERMSIG(end.wait_status));
}

}  // namespace cr
