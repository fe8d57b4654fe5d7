// The wait family. See runtime/child_deaths.h.
#include <sys/resource.h>
#include <sys/wait.h>

#include "runtime/child_deaths.h"
#include "runtime/wrappers/next.h"

namespace cr {
namespace {

bool has_ended(const siginfo_t& info) {
  return info.si_pid != 0 &&
         (info.si_code == CLD_EXITED || info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED);
}

int wait_status_of(const siginfo_t& info) {
  return info.si_code == CLD_EXITED ? W_EXITCODE(info.si_status, 0) : info.si_status;
}

// Waits as the job's call would, but leaves the child for that call to reap. False if a signal has
// ended the wait. Any other failure is left for the job's call to meet.
bool look_before_reaping(idtype_t type, id_t id, int options) {
  if (!job.active || job.membership.supervisor != 0) return true;
  const int saved_errno = errno;
  siginfo_t info{};
  if (CR_NEXT(waitid)(type, id, &info, options | WNOWAIT) != 0 && errno == EINTR) return false;
  errno = saved_errno;
  if (has_ended(info)) note_unreaped_child(wait_status_of(info));
  return true;
}

pid_t wait_for_child(pid_t pid, int* status, int options, rusage* usage) {
  const idtype_t type = pid > 0 ? P_PID : pid == -1 ? P_ALL : P_PGID;
  const id_t id = pid > 0 ? pid : -static_cast<id_t>(pid);
  if (!look_before_reaping(type, id, options | WEXITED)) return -1;
  int own_status = 0;
  if (status == nullptr) status = &own_status;
  // Before glibc 2.31, wait4() is no cancellation point.
  const pid_t child = usage == nullptr ? CR_NEXT(waitpid)(pid, status, options)
                                       : CR_NEXT(wait4)(pid, status, options, usage);
  if (child > 0 && (WIFEXITED(*status) || WIFSIGNALED(*status))) {
    report_reaped_child(child, *status);
  }
  return child;
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER pid_t wait(int* status) { return wait_for_child(-1, status, 0, nullptr); }

CR_WRAPPER pid_t waitpid(pid_t pid, int* status, int options) {
  return wait_for_child(pid, status, options, nullptr);
}

CR_WRAPPER pid_t wait3(int* status, int options, rusage* usage) noexcept {
  return wait_for_child(-1, status, options, usage);
}

CR_WRAPPER pid_t wait4(pid_t pid, int* status, int options, rusage* usage) noexcept {
  return wait_for_child(pid, status, options, usage);
}

CR_WRAPPER int waitid(idtype_t type, id_t id, siginfo_t* info, int options) {
  if (!look_before_reaping(type, id, options)) return -1;
  siginfo_t own_info{};
  if (info == nullptr) info = &own_info;
  const int result = CR_NEXT(waitid)(type, id, info, options);
  if (result == 0 && has_ended(*info)) report_reaped_child(info->si_pid, wait_status_of(*info));
  return result;
}
