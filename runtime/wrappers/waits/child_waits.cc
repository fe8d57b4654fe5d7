// Wrappers of wait() and related calls, which report how each child ended.
// runtime/signals/killed_children.h explains why.
#include <sys/resource.h>
#include <sys/wait.h>

#include "runtime/core/wrapped_function.h"
#include "runtime/signals/killed_children.h"
#include "runtime/wrappers/clocks/cpu_time.h"

namespace cr {
namespace {

pid_t wait_for_child(pid_t pid, int* status, int options, rusage* usage) {
  ChildWait wait;
  // Prefer waitpid(), because wait4() is not a cancellation point before glibc 2.31.
  const pid_t child = usage == nullptr ? CR_NEXT(waitpid)(pid, wait.status(), options)
                                       : CR_NEXT(wait4)(pid, wait.status(), options, usage);
  if (child <= 0) return child;
  if (status != nullptr) *status = *wait.status();
  if (WIFEXITED(*wait.status()) || WIFSIGNALED(*wait.status())) {
    add_earlier_usage_of_child(child, usage);
    report_reaped_child(child, *wait.status());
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
  ChildWait wait;
  const int result = CR_NEXT(waitid)(type, id, wait.info(), options);
  if (result == 0 && info != nullptr) *info = *wait.info();
  if (const std::optional<int> status = wait_status_of(*wait.info())) {
    if ((options & WNOWAIT) == 0) add_earlier_usage_of_child(wait.info()->si_pid, nullptr);
    report_reaped_child(wait.info()->si_pid, *status);
  }
  return result;
}
