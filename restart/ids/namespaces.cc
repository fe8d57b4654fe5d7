#include "restart/ids/namespaces.h"

#include <linux/capability.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "ckpt/sys/channel.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/task.h"

namespace cr {
namespace {

// The argument of clone3(), as of Linux 5.5.
struct CloneArguments {
  uint64_t flags, pidfd, child_tid, parent_tid, exit_signal, stack, stack_size, tls, ids, id_count;
};
static_assert(sizeof(CloneArguments) == 80);

constexpr Text kIdLimitPath = "/proc/sys/kernel/pid_max";
constexpr uint64_t kPidMaxLimit = 1 << 22;  // The kernel's PID_MAX_LIMIT.

// Inherited by children through fork(). This variable describes the restorer, and is never set in
// the memory of a resumed job.
bool temporary_capabilities = false;

struct Owner {
  long user = sys(SYS_geteuid);
  long group = sys(SYS_getegid);
};

// Maps the user and the group to themselves in the new user namespace.
Status map_owner(Owner owner) {
  temporary_capabilities = true;
  CR_TRY(write_file("/proc/self/setgroups", "deny"));
  CR_TRY(write_file("/proc/self/uid_map", cat(owner.user, ' ', owner.user, " 1")));
  return write_file("/proc/self/gid_map", cat(owner.group, ' ', owner.group, " 1"));
}

Status mount_own_proc() {
  // Slave propagation lets the host's later mounts, such as an automounted home, still appear.
  CR_TRY(check(sys(SYS_mount, nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr),
               "cannot set mounts apart"));
  return check(sys(SYS_mount, "proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr),
               "cannot mount a private /proc");
}

uint64_t read_id_limit() {
  return parse_unsigned(trim(read_file(String(kIdLimitPath)).value_or({}))).value_or(kPidMaxLimit);
}

// Checks that the new pid namespace can give out the id `highest`. Since Linux 6.14, a new
// namespace has its own pid_max, set to the largest possible. If the job fits, that is lowered to
// the host's. Otherwise the job could get ids that a similar host with an older kernel cannot
// restore.
Status check_and_limit_pid_max(int highest, uint64_t hosts_limit) {
  const uint64_t limit = forced("no-own-id-limit") ? hosts_limit : read_id_limit();
  if (static_cast<uint64_t>(highest) >= limit) return ids_end_too_soon(highest, limit);
  if (limit == kPidMaxLimit && hosts_limit < limit &&
      static_cast<uint64_t>(highest) < hosts_limit) {
    ignore(write_file(String(kIdLimitPath), cat(hosts_limit)));
  }
  return {};
}

Error cannot_unshare(long result) {
  // The kernel returns ENOSPC when the limit on namespaces is zero, which would read as a full
  // disk.
  return system_failure(result == -ENOSPC ? -EPERM : result, "cannot make a user namespace");
}

Status set_next_id(int id) { return write_file("/proc/sys/kernel/ns_last_pid", cat(id - 1)); }

bool lacks_set_tid(long clone3_result) {
  return clone3_result == -ENOSYS || clone3_result == -E2BIG || clone3_result == -EPERM;
}

}  // namespace

bool has_cap_sys_admin() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct held[2] = {};
  return sys(SYS_capget, &header, held) == 0 && (held[0].effective & 1U << CAP_SYS_ADMIN) != 0;
}

Status enter_user_namespace() {
  if (has_cap_sys_admin()) return {};
  const Owner owner;
  const long result = forced("no-userns") ? -EPERM : sys(SYS_unshare, CLONE_NEWUSER);
  return result < 0 ? cannot_unshare(result) : map_owner(owner);
}

bool has_temporary_capabilities() { return temporary_capabilities; }

void note_temporary_capabilities() { temporary_capabilities = true; }

void drop_temporary_capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct none[2] = {};
  if (temporary_capabilities) sys(SYS_capset, &header, none);
}

Result<int> fork_into_namespaces(bool private_ipc, int highest_id) {
  if (forced("no-userns")) return cannot_unshare(-EPERM);
  const Owner owner;
  const bool needs_user_namespace = !has_cap_sys_admin();
  const uint64_t hosts_limit = read_id_limit();
  CR_ASSIGN(auto ends, Channel::pair());
  const long child =
      raw_fork(CLONE_NEWPID | CLONE_NEWNS | (needs_user_namespace ? CLONE_NEWUSER : 0) |
               (private_ipc ? CLONE_NEWIPC : 0) | SIGCHLD);
  if (child < 0) return cannot_unshare(child);
  if (child == 0) {
    Status ready = needs_user_namespace ? map_owner(owner) : Status();
    if (ready.ok()) ready = mount_own_proc();
    if (ready.ok()) ready = check_and_limit_pid_max(highest_id, hosts_limit);
    const Status told = ends.second.send(ready.ok() ? 0 : ready.error().code,
                                         bytes_of(ready.ok() ? Text() : ready.error().message));
    if (!ready.ok() || !told.ok()) exit_process(kExitWrongHost);
    return 0;
  }
  ends.second = Channel();
  const Result<Message> report = ends.first.receive();
  if (report.ok() && report->body.empty()) return static_cast<int>(child);
  sys_retry(SYS_wait4, child, nullptr, __WALL, nullptr);
  if (!report.ok()) return report.error();
  return Error{.message = String(text_of(report->body)), .code = static_cast<int>(report->type)};
}

Status probe_namespaces(int highest_id) {
  CR_ASSIGN(const int child, fork_into_namespaces(false, highest_id));
  if (child == 0) exit_process(0);
  sys_retry(SYS_wait4, child, nullptr, __WALL, nullptr);
  return {};
}

long fork_with_id(int id, unsigned long flags) {
  const CloneArguments arguments{.flags = flags & ~CSIGNAL,
                                 .exit_signal = flags & CSIGNAL,
                                 .ids = address_of(&id),
                                 .id_count = 1};
  long result = forced("no-set-tid") ? -ENOSYS : sys(SYS_clone3, &arguments, sizeof arguments);
  if (!lacks_set_tid(result)) return result;
  result = set_next_id(id).ok() ? raw_fork(flags) : -EPERM;
  return result <= 0 || result == id ? result : -EEXIST;
}

long start_thread_with_id(int id, const ThreadStart& thread) {
  const CloneArguments arguments{.flags = thread.flags,
                                 .child_tid = address_of(thread.id_word),
                                 .parent_tid = address_of(thread.id_word),
                                 .stack = thread.stack_top - kPageSize,
                                 .stack_size = kPageSize,
                                 .ids = address_of(&id),
                                 .id_count = 1};
  long result = forced("no-set-tid")
                    ? -ENOSYS
                    : cr_clone3(&arguments, sizeof arguments, thread.entry, thread.argument);
  if (!lacks_set_tid(result)) return result;
  if (!set_next_id(id).ok()) return -EPERM;
  result = cr_clone(thread.flags, thread.stack_top, thread.entry, thread.argument, thread.id_word);
  return result < 0 || result == id ? result : -EEXIST;
}

Error ids_end_too_soon(int id, uint64_t limit) {
  Error error = wrong_host("the job has the id ", id, ", and this host's ids end at ", limit,
                           "; resume on a host with a larger kernel.pid_max");
  error.code = ERANGE;
  return error;
}

void continue_ids_after(int id) { ignore(set_next_id(id + 1)); }

}  // namespace cr
