#include "cli/save_target.h"

#include <unistd.h>

#include "ckpt/proc/stat.h"
#include "ckpt/protocol/membership.h"
#include "ckpt/protocol/recognition.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

// A process this young may be a shell that is about to execute ckpt.
constexpr int64_t kNewProcessAge = kSecond;
// A job cannot be recognised for a moment while it is in exec, or while a restart is moving its
// memory into place.
constexpr int64_t kExecTimeout = 200 * kMillisecond;
// How long to wait for a process that is loading the runtime, perhaps from a slow file system.
constexpr int64_t kStartingTimeout = 10 * kSecond;

// Whether the process shows any sign that it is about to have the runtime.
bool is_starting(int pid) {
  return is_starting_or_resuming(pid) || has_entry(read_proc_file(pid, "cmdline"), "-_ckpt") ||
         read_proc_file(pid, "maps").find("/libckpt.so") != String::npos ||
         has_entry(read_proc_file(pid, "environ"), cat(kUnblockVariable, '='));
}

// Replies come to an abstract socket, and each network namespace has its own.
Status check_reachable(int pid) {
  const Result<String> theirs = read_link(cat("/proc/", pid, "/ns/net"));
  if (!theirs.ok() || *theirs == read_link("/proc/self/ns/net").value_or(*theirs)) return {};
  return failure("process ", pid, " is in another network namespace; run 'ckpt save' in its ",
                 "container, or send it SIGUSR2 to save or SIGTERM to evict");
}

}  // namespace

Result<SaveTarget> SaveTarget::find(int pid, bool may_hold_pidfd) {
  SaveTarget target;
  target.pid_ = pid;
  if (may_hold_pidfd && !forced("no-pidfd")) target.pidfd_ = Fd(sys(SYS_pidfd_open, pid, 0));
  if (sys(SYS_kill, pid, 0) == -EPERM) {
    return failure("process ", pid, " is another user's; only its user or root can save a job");
  }
  const Result<ProcessStat> stat = read_stat(pid);
  if (!stat.ok()) return failure("there is no process ", pid, "; has the job ended?");
  target.start_ticks_ = stat->start_ticks;
  CR_TRY(target.await_job());
  CR_TRY(check_reachable(pid));
  const String status = read_proc_file(pid, "status");
  Text users = find_field(status, "Uid").value_or("");
  target.user_ = static_cast<uint32_t>(parse_unsigned(take_word(users)).value_or(geteuid()));
  return target;
}

Status SaveTarget::await_job() {
  const int64_t began = monotonic_now();
  int64_t deadline = began;
  for (int64_t pause = kMillisecond;; pause = std::min(2 * pause, 20 * kMillisecond)) {
    if (has_ended()) return failure("process ", pid_, " has ended; there is nothing to save");
    const bool is_last_look = monotonic_now() > deadline && deadline != began;
    const MarkerPresence marker = look_for_marker(pid_);
    confirmed_ = marker == MarkerPresence::kPresent;
    if (confirmed_ || (marker == MarkerPresence::kHidden && catches_control_signal(pid_)))
      return {};
    if (is_last_look) return not_a_job();
    deadline = std::max(deadline, began + wait_limit());
    sleep_for(pause);
  }
}

int64_t SaveTarget::wait_limit() const {
  if (is_starting(pid_)) return kStartingTimeout;
  const int64_t born = static_cast<int64_t>(start_ticks_) * (kSecond / sysconf(_SC_CLK_TCK));
  return read_clock(CLOCK_BOOTTIME) - born < kNewProcessAge ? kNewProcessAge : kExecTimeout;
}

bool SaveTarget::has_ended() const {
  const Result<ProcessStat> stat = read_stat(pid_);
  return !stat.ok() || stat->has_ended() || stat->start_ticks != start_ticks_;
}

bool SaveTarget::is_stopped() const {
  const Result<ProcessStat> stat = read_stat(pid_);
  return stat.ok() && (stat->state == 'T' || stat->state == 't');
}

bool SaveTarget::send(Request request) const {
  const bool is_safe = confirmed_ ? takes_control_signal(pid_) : catches_control_signal(pid_);
  if (!is_safe || has_ended()) return false;
  // Do not send the signal while it is blocked, because it would stay pending if the checkpoint
  // were refused. A supervisor is the exception: it has no handler, and reads the signal while it
  // is blocked.
  if (catches_control_signal(pid_) && blocks_control_signal(pid_)) return true;
  const siginfo_t info = request_info(request);
  if (!pidfd_.valid()) return send_request(pid_, request) == 0;
  return sys(SYS_pidfd_send_signal, pidfd_.get(), kControlSignal, &info, 0) == 0;
}

Error SaveTarget::not_a_job() const {
  const Result<ProcessStat> stat = read_stat(pid_);
  String advice = "start it with 'ckpt run', or link it with 'ckpt compile'";
  for (int child : list_children(pid_).value_or({})) {
    if (look_for_marker(child) == MarkerPresence::kPresent)
      advice = cat("its child ", child, " is one");
  }
  return failure("process ", pid_, stat.ok() ? cat(" (", printable(stat->name), ")") : String(),
                 " is not a ckpt job; ", advice);
}

}  // namespace cr
