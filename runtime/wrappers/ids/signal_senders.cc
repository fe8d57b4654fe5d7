#include "runtime/wrappers/ids/signal_senders.h"

#include <unistd.h>

#include <csignal>

#include "ckpt/protocol/supervisor_link.h"
#include "runtime/core/remembered_names.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/signals/killed_children.h"
#include "runtime/wrappers/ids/thread_ids.h"

namespace cr {
namespace {

constexpr pid_t kUnknownTarget = 0;

template <class Send>
int send_as_member(pid_t target, int signal, Send send) {
  if (!job.active || !has_signal(job.membership.triggers(), signal) || target == own_pid()) {
    return send();
  }
  note_sent_trigger(signal);
  // Keep checkpoints out between the announcement and the signal. A restart in between would bring
  // a new keeper that has not had the announcement.
  const SignalsBlocked blocked;
  announce_signal_sender(job.membership.supervisor);
  return send();
}

// A program that leads its process group may name the group by its own id, as in `kill -- -$$`.
// Under ckpt the supervisor leads that group instead.
int signal_group(pid_t group, int signal) {
  const Membership& membership = job.membership;
  const int saved_errno = errno;
  const int result = CR_NEXT(kill)(-group, signal);
  if (result == 0 || errno != ESRCH || !job.active || group != membership.leader) return result;
  const auto kind = static_cast<LeadersGroup>(
      ask_keeper(membership.supervisor, SupervisorQuery::Kind::kLeadersGroup).value_or(0));
  if (kind == LeadersGroup::kNone) return result;
  errno = saved_errno;
  // Inside a pid namespace the supervisor's group has no id, so its members must name it as 0.
  if (kind == LeadersGroup::kSupervisors && sys(SYS_getpgid, 0) == sys(SYS_getpgid, group)) {
    return CR_NEXT(kill)(0, signal);
  }
  return ask_keeper(membership.supervisor, SupervisorQuery::Kind::kSignalGroup, signal)
             ? 0
             : with_errno(-ESRCH);
}

int signal_process_or_group(pid_t target, int signal) {
  note_pid_handed_back(target);
  const bool is_group = target < -1 && target != INT_MIN;
  target = is_group ? -current_pid(-target) : current_pid(target);
  return send_as_member(target, signal, [&] {
    return is_group ? signal_group(-target, signal) : CR_NEXT(kill)(target, signal);
  });
}

}  // namespace

long call_signal_sender(const SystemCall& call, int signal) {
  const pid_t target = call.number == SYS_pidfd_send_signal ? kUnknownTarget : call.integer(0);
  return send_as_member(target, signal, [&] { return static_cast<int>(call.make()); });
}

}  // namespace cr

using namespace cr;

CR_WRAPPER int kill(pid_t pid, int signal) { return signal_process_or_group(pid, signal); }

CR_WRAPPER int killpg(pid_t group, int signal) {
  return group < 0 ? with_errno(-EINVAL) : signal_process_or_group(-group, signal);
}

// A shell that has resumed with a new pid still uses its old one to take back the terminal.
CR_WRAPPER int tcsetpgrp(int fd, pid_t group) { return CR_NEXT(tcsetpgrp)(fd, current_pid(group)); }

CR_WRAPPER int sigqueue(pid_t pid, int signal, sigval value) {
  note_pid_handed_back(pid);
  pid = current_pid(pid);
  return send_as_member(pid, signal, [&] { return CR_NEXT(sigqueue)(pid, signal, value); });
}

CR_WRAPPER int tgkill(pid_t pid, pid_t tid, int signal) {
  return send_as_member(pid, signal, [&] { return with_errno(sys(SYS_tgkill, pid, tid, signal)); });
}

CR_WRAPPER int pidfd_send_signal(int fd, int signal, siginfo_t* info, unsigned flags) {
  return send_as_member(kUnknownTarget, signal, [&] {
    return with_errno(sys(SYS_pidfd_send_signal, fd, signal, info, flags));
  });
}
