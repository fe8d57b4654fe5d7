#include "supervisor/supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "ckpt/job/claim.h"
#include "ckpt/job/scheduler.h"
#include "ckpt/job/terminal.h"
#include "ckpt/proc/processes.h"
#include "ckpt/proc/stat.h"
#include "ckpt/protocol/fifo_readers.h"
#include "ckpt/protocol/request.h"
#include "ckpt/state/mpi/mpi_checks.h"
#include "ckpt/state/paths/moved_directories.h"
#include "supervisor/keeper.h"
#include "supervisor/keeper_channel.h"
#include "supervisor/kill_children.h"
#include "supervisor/link_server.h"

namespace cr {
namespace {

// The supervisor must not hold the job's descriptors: a pipe must end when the job closes it, and a
// replaced image must give its space back.
void close_unused_descriptors(Vector<int> kept) {
  kept.push_back(log_descriptor());
  std::erase(kept, -1);
  close_all_except(kept);
}

bool has_exited(int child) {
  siginfo_t ended{};
  sys(SYS_waitid, P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT | __WALL, nullptr);
  return ended.si_pid == child;
}

bool starts_with_launcher(const JobContext& context) {
  if (context.origin.command.empty()) return false;
  const Text name = base_name(context.origin.command[0]);
  return is_mpi_launcher(name) || name == "srun";
}

class Supervisor {
 public:
  Supervisor(const JobContext& context, ClaimRenewer& claim, const Channel& keeper,
             LinkServer& link, int signals)
      : context_(context), claim_(claim), keeper_(keeper), link_(link), signals_(signals) {}

  bool evicted() const { return evicted_; }
  bool was_interrupted() const { return was_interrupted_; }

  // Returns the message with which the keeper ended.
  KeeperMessage run(const JobStart& start, int keeper) {
    for (;;) {
      // If this process is stopped, the SIGCONT that wakes it also ends the wait. Each save
      // begins with a query, so no save can begin between the loss of the claim and its discovery.
      link_.wait({signals_, keeper_.fd(), context_.agent_descriptor}, claim_.time_left());
      if (wait_readable(context_.agent_descriptor, 0)) {
        return {.kind = KeeperMessage::Kind::kFailed,
                .number = kExitFailed,
                .text = "the job has ended on its other nodes"};
      }
      if (const Status renewed = claim_.renew(); !renewed.ok()) {
        return {.kind = KeeperMessage::Kind::kFailed,
                .number = kExitFailed,
                .text = renewed.error().message};
      }
      serve_queries();
      while (const std::optional<ReceivedSignal> received = next_signal(signals_)) {
        was_interrupted_ |=
            received->signal == SIGINT &&
            !has_signal(context_.settings.evict_on | context_.settings.save_on, SIGINT);
        send_message(keeper_, {.kind = KeeperMessage::Kind::kSignal, .received = *received});
      }
      // Restorers hold the keeper's end of the channel too, so its death need not close it.
      if (has_exited(keeper)) sys(SYS_shutdown, keeper_.fd(), SHUT_RD);
      while (std::optional<KeeperMessage> message = next_message(keeper_)) {
        if (message->kind == KeeperMessage::Kind::kStarted) {
          if (start.after_start) (*start.after_start)();
        } else if (message->kind == KeeperMessage::Kind::kStopped) {
          mirror_stop(message->number);
        } else if (message->kind == KeeperMessage::Kind::kWarning) {
          log_warning(message->text);
        } else if (message->kind == KeeperMessage::Kind::kDamaged) {
          log_problem("", message->text);
        } else if (message->kind != KeeperMessage::Kind::kWakeUp) {
          serve_queries();  // The job may have reported a problem just before its end.
          return std::move(*message);
        }
      }
    }
  }

 private:
  void serve_queries() {
    link_.serve(
        [&](const SupervisorQuery& query, const Channel& client) { return answer(query, client); });
  }

  // The process that had the problem has printed it already.
  void receive_problem(const Channel& client) {
    last_problem_.resize(kLongestProblem);
    const long size = sys(SYS_recvfrom, client.fd(), last_problem_.data(), last_problem_.size(),
                          MSG_DONTWAIT, nullptr, nullptr);
    last_problem_.resize(std::max(size, 0L));
    tell_problem_listener(text_of(last_problem_));
  }

  Bytes answer(const SupervisorQuery& query, const Channel& client) {
    if (query.kind == SupervisorQuery::Kind::kProblem) receive_problem(client);
    if (query.kind == SupervisorQuery::Kind::kLastProblem) return last_problem_;
    if (query.kind == SupervisorQuery::Kind::kContext) return encode(context_);
    if (query.kind == SupervisorQuery::Kind::kTerminal)
      return encode(find_terminal_changes(context_));
    if (query.kind == SupervisorQuery::Kind::kEvicted) {
      evicted_ = true;
      send_message(keeper_, {.kind = KeeperMessage::Kind::kEvicted});
      return {1};
    }
    const int log = log_descriptor();
    if (query.kind == SupervisorQuery::Kind::kLog) ignore(client.send(0, {}, {&log, 1}));
    return {};
  }

  // Stops the supervisor as the leader has stopped, so that a shell sees it. The leader may then be
  // continued on its own, and a keeper in a pid namespace cannot signal this process. So the kernel
  // is asked to send SIGCONT when the keeper writes.
  void mirror_stop(int signal) const {
    sys(SYS_fcntl, keeper_.fd(), F_SETOWN, own_pid());
    sys(SYS_fcntl, keeper_.fd(), F_SETSIG, SIGCONT);
    sys(SYS_fcntl, keeper_.fd(), F_SETFL, O_ASYNC);
    if (!wait_readable(keeper_.fd(), 0)) raise_with_default_action(signal);
    sys(SYS_fcntl, keeper_.fd(), F_SETFL, 0);
    send_message(keeper_, {.kind = KeeperMessage::Kind::kAwake});
  }

  const JobContext& context_;
  ClaimRenewer& claim_;
  const Channel& keeper_;
  LinkServer& link_;
  int signals_;
  bool evicted_ = false;
  bool was_interrupted_ = false;
  Bytes last_problem_;
};

}  // namespace

void mark_as_job() {
  static bool mapped = false;
  change_signal_mask(SIG_BLOCK, signal_bit(kControlSignal));
  // The action must be the default. posix_spawn() leaves the signal ignored, which `ckpt save`
  // takes for a program without the runtime. A linked program has a handler, and `ckpt save` sends
  // no request to a process that both handles and blocks the signal.
  set_action(kControlSignal, {});
  if (!mapped) mapped = map_marker() >= 0;
}

Result<JobEnd> supervise(JobContext& context, const JobStart& start) {
  const SignalSet caller_mask = change_signal_mask(SIG_BLOCK, kAllSignals);
  mark_as_job();
  if (const int signal = await_fifo_readers(context.settings)) {
    return JobEnd{.wait_status = W_EXITCODE(0, signal)};
  }
  set_action(SIGCHLD, {});  // If it were ignored, children would leave no status.
  // A script that ends in `exec ckpt` may have left children, which are no part of the job.
  const Vector<int> earlier_children =
      has_children() ? list_children(own_pid()).value_or({}) : Vector<int>();
  sys(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1);

  // Checking a large image may have taken longer than the claim lasts.
  ClaimRenewer claim(context);
  CR_TRY(claim.renew());

  if (!context.spans_nodes()) context.supervisor = random_nonce();
  CR_ASSIGN(auto ends, Channel::pair());
  CR_ASSIGN(const Fd signals, open_signal_queue());
  CR_ASSIGN(LinkServer link, LinkServer::open(context.supervisor));
  const bool leads_group = sys(SYS_getpgid, 0) == own_pid();
  CR_ASSIGN(const int keeper, start.fork_keeper());
  if (keeper == 0) {
    for (int fd : {ends.first.fd(), signals.get(), link.fd(), context.agent_descriptor})
      sys(SYS_close, fd);
    forward_problems_to(context.supervisor);
    run_keeper(context, start, {caller_mask, leads_group}, ends.second);
  }
  ends.second = {};
  close_unused_descriptors({ends.first.fd(), signals.get(), link.fd(), context.lock_descriptor,
                            context.agent_descriptor});

  Supervisor supervisor(context, claim, ends.first, link, signals.get());
  KeeperMessage last = supervisor.run(start, keeper);
  if (!last.keeper_stays) {
    // If the claim or a node is lost, the keeper still runs, and this makes it kill the job.
    ends.first = {};
    int status = 0;
    sys_retry(SYS_wait4, keeper, &status, __WALL, nullptr);
    if (last.kind == KeeperMessage::Kind::kPeerGone) last.number = status;
  }
  if (last.kind == KeeperMessage::Kind::kPeerGone) {
    kill_children([&](int pid) {
      return std::count(earlier_children.begin(), earlier_children.end(), pid) == 0;
    });
  }
  // The terminal's modes are put back after an eviction, a failure or a death by a signal, since
  // the program has then had no chance to do so itself.
  take_terminal_back(context, supervisor.evicted() || last.kind == KeeperMessage::Kind::kFailed ||
                                  WIFSIGNALED(last.number));
  if (last.kind == KeeperMessage::Kind::kFailed) {
    return Error{.message = std::move(last.text), .exit_status = last.number};
  }
  // MPICH's launcher exits with 0 when Ctrl-C has killed its ranks. That must not count as the end
  // of the job, which would remove its image.
  if (last.number == 0 && supervisor.was_interrupted() && starts_with_launcher(context))
    last.number = W_EXITCODE(128 + SIGINT, 0);
  return JobEnd{.wait_status = last.number,
                .evicted = supervisor.evicted(),
                .is_released = last.kind == KeeperMessage::Kind::kReleased};
}

void exit_like_job(const JobEnd& end, const JobContext& context) {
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
