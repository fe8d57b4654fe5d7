#include "runtime/saver/isolation_check.h"

#include <linux/kcmp.h>

#include <algorithm>

#include "ckpt/proc/stat.h"
#include "ckpt/sys/file.h"

namespace cr {
namespace {

Error refusal(int pid, Text name, Text reason) {
  return transient_failure(
      "cannot save process ", pid, " (", quote(name), "): it ", reason,
      ", which a restart would undo. Save the job before or after that step, or put the "
      "command that does it in front of ckpt run");
}

// Where the kernel lacks kcmp() or forbids it, neither of these is true.
bool share(int task, int other, int resource) {
  return sys(SYS_kcmp, task, other, resource, 0, 0) == 0;
}
bool differ(int task, int other, int resource) {
  return sys(SYS_kcmp, task, other, resource, 0, 0) > 0;
}

// A restart gives each process, and no thread, a descriptor table and a directory of its own.
Text describe_unusual_sharing(const Process& process, int tid) {
  const int first = process.threads[0].tid;
  if (tid != first) {
    if (differ(tid, first, KCMP_FILES)) return "has a thread with a descriptor table of its own";
    return differ(tid, first, KCMP_FS) ? "has a thread with a working directory of its own" : "";
  }
  if (process.parent == 0) return "";
  if (share(tid, process.parent, KCMP_FILES)) return "shares its parent's descriptor table";
  return share(tid, process.parent, KCMP_FS) ? "shares its parent's working directory" : "";
}

}  // namespace

Result<Isolation> find_given_isolation(int keeper, const Inheritance& inherited) {
  if (keeper == 0) return inherited.isolation;
  const String folder = cat("/proc/", keeper);
  CR_ASSIGN(Isolation given, read_isolation(folder));
  if (!given.root.empty()) return given;
  // The files of a keeper that is not dumpable are root's. Such a keeper comes from a ckpt command
  // that cannot be read or has capabilities of its own, which the job never had.
  const Result<FileStatus> file = status_of(cat(folder, "/status"));
  if (!file.ok() || file->st_uid != sys(SYS_geteuid)) {
    given.capabilities = 0;
    return given;
  }
  // The saver, which has the leader's credentials, could not read the keeper's root directory. If
  // its ids and capabilities are not the cause, then a user namespace or Landlock is.
  const Isolation own = read_isolation("/proc/thread-self").value_or({});
  if (!describe_lost_isolation(own, given, own.seccomp_filters - given.seccomp_filters).empty())
    return given;
  const int leader = static_cast<int>(sys(SYS_getppid));
  return failure(refusal(leader, read_stat(leader).value_or({}).name,
                         "has a user namespace or Landlock rules of its own")
                     .message);
}

Status check_isolation(Process& process, const Isolation& given) {
  if (given.users.empty()) return {};  // An older ckpt has started this run.
  bool has_left_control_group = false;
  for (const Thread& thread : process.threads) {
    CR_ASSIGN(const Isolation found,
              read_isolation(cat("/proc/", process.pid, "/task/", thread.tid)));
    String reason = describe_lost_isolation(found, given, thread.seccomp_filters);
    if (reason.empty()) reason = describe_unusual_sharing(process, thread.tid);
    if (!reason.empty()) return refusal(process.pid, process.name, reason);
    has_left_control_group |= found.control_groups != given.control_groups;
  }
  if (has_left_control_group) process.losses.emplace_back("the control group that it had moved to");
  return {};
}

Status check_unstopped_isolation(int pid, int keeper) {
  const Result<Isolation> given =
      read_isolation(keeper != 0 ? cat("/proc/", keeper) : "/proc/self");
  Result<Isolation> found = read_isolation(cat("/proc/", pid));
  // The /proc files of a set-uid program cannot be read, and it gets another message.
  if (!given.ok() || !found.ok() || found->root.empty()) return {};
  // Only the process itself knows which of its filters are recorded.
  found->seccomp_mode = given->seccomp_mode;
  found->seccomp_filters = given->seccomp_filters;
  const String reason = describe_lost_isolation(*found, *given, 0);
  const Result<ProcessStat> stat = read_stat(pid);
  if (reason.empty() || !stat.ok() || stat->state == 'Z') return {};
  return refusal(pid, stat->name, reason);
}

}  // namespace cr
