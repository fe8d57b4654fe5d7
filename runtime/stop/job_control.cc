#include "runtime/stop/job_control.h"

#include <sys/wait.h>

#include <algorithm>

namespace cr {
namespace {

struct StoppedChild {
  int pid;
  bool was_reported;  // The parent has collected the stop with wait().
};

// These variables are part of the image, since a restart stops the children again.
StoppedChild stopped_children[4096];
size_t stopped_child_count = 0;
bool had_child_signal = false;

bool was_continued_by_saver = false;

bool is_pending(int signal) {
  SignalSet pending = 0;
  sys(SYS_rt_sigpending, &pending, sizeof pending);
  return has_signal(pending, signal);
}

bool take_pending(int signal, siginfo_t& info) {
  const SignalSet wanted = signal_bit(signal);
  const timespec at_once{};
  return sys(SYS_rt_sigtimedwait, &wanted, &info, &at_once, sizeof wanted) == signal;
}

// The result's si_pid is 0 if there is nothing to report.
siginfo_t poll_children(idtype_t type, int pid, int options) {
  siginfo_t change{};
  sys(SYS_waitid, type, pid, &change, options | WNOHANG | __WALL, nullptr);
  return change;
}

// The kernel accepts an arbitrary si_code only from a thread that names itself as the target.
void raise_child_signal(const siginfo_t& info) {
  sys(SYS_rt_sigqueueinfo, own_tid(), SIGCHLD, &info);
}

// Discards a pending SIGCHLD that the saver's SIGCONT or SIGSTOP has caused. One pending SIGCHLD
// may stand for several events, so it stays pending if any of them may be the job's own.
void drop_own_child_signal() {
  siginfo_t info{};
  if (had_child_signal || !take_pending(SIGCHLD, info)) return;
  const std::span children(stopped_children, stopped_child_count);
  const bool is_ours = (info.si_code == CLD_STOPPED || info.si_code == CLD_CONTINUED) &&
                       std::ranges::count(children, info.si_pid, &StoppedChild::pid) != 0;
  if (is_ours) info = poll_children(P_ALL, 0, WEXITED | WNOWAIT);
  had_child_signal = !is_ours || info.si_pid != 0;
  if (had_child_signal) raise_child_signal(info);
}

Status note_stopped_child(ByteView request) {
  CR_ASSIGN(const ChildStatus child, decode<ChildStatus>(request));
  if (stopped_child_count == std::size(stopped_children)) {
    return transient_failure("process ", own_pid(), " has more than ", stopped_child_count,
                             " stopped children; let some continue");
  }
  if (stopped_child_count == 0) had_child_signal = is_pending(SIGCHLD);
  stopped_children[stopped_child_count++] = {
      child.pid, poll_children(P_PID, child.pid, WSTOPPED | WNOWAIT).si_pid == 0};
  return {};
}

}  // namespace

bool is_job_control_message(uint32_t type) {
  return type == kNoteStoppedChild || type == kHideContinue || type == kStopAgain;
}

Status handle_job_control_message(const Message& message) {
  if (message.type == kNoteStoppedChild) return note_stopped_child(message.body);
  if (message.type == kHideContinue) {
    drop_own_child_signal();
  } else {
    // From now on, a pending SIGCONT shows that someone else wants the process to run.
    siginfo_t info{};
    take_pending(SIGCONT, info);
    was_continued_by_saver = true;
  }
  return {};
}

void hide_repeated_stops() {
  was_continued_by_saver = false;
  if (stopped_child_count == 0) return;
  drop_own_child_signal();
  for (const StoppedChild& child : std::span(stopped_children, stopped_child_count)) {
    if (child.was_reported) poll_children(P_PID, child.pid, WSTOPPED);
    const siginfo_t continued = poll_children(P_PID, child.pid, WCONTINUED | WNOWAIT);
    if (continued.si_pid != 0) raise_child_signal(continued);
  }
  stopped_child_count = 0;
}

void stop_again_without_saver() {
  if (was_continued_by_saver && !is_pending(SIGCONT))
    sys(SYS_tgkill, own_pid(), own_tid(), SIGSTOP);
}

}  // namespace cr
