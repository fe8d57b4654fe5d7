// A trigger signal that the job sends to its own processes keeps its ordinary meaning.
#include <csignal>

#include "ckpt/job/supervisor_link.h"
#include "runtime/wrappers/next.h"
#include "runtime/wrappers/thread_ids.h"

namespace cr {
namespace {

constexpr pid_t kUnknownTarget = 0;

template <class Send>
int send_as_member(pid_t target, int signal, Send send) {
  if (!job.active || job.membership.supervisor == 0 ||
      !has_signal(job.membership.triggers(), signal) || target == own_pid()) {
    return send();
  }
  // A restart between the two steps would bring a supervisor that has not heard of us.
  const SignalsBlocked blocked;
  announce_signal_sender(job.membership.supervisor);
  return send();
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER int kill(pid_t pid, int signal) {
  pid = present_pid(pid);
  return send_as_member(pid, signal, [&] { return CR_NEXT(kill)(pid, signal); });
}

CR_WRAPPER int killpg(pid_t group, int signal) {
  return send_as_member(-group, signal, [&] { return CR_NEXT(killpg)(group, signal); });
}

CR_WRAPPER int sigqueue(pid_t pid, int signal, sigval value) {
  pid = present_pid(pid);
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
