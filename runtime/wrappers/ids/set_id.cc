#include "runtime/wrappers/ids/set_id.h"

#include <ckpt.h>
#include <dirent.h>
#include <grp.h>
#include <unistd.h>

#include <cstring>

#include "ckpt/base/stack_text.h"
#include "ckpt/protocol/request.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/futex.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/wrappers/ids/thread_ids.h"

namespace cr {
namespace {

constexpr uid_t kUnchanged = -1;
constexpr int64_t kAskAgainAfter = 20 * kMillisecond;

// A system call that sets credentials. It is idempotent, so a thread may safely make it twice.
struct CredentialChange {
  long call;
  long first, second, third;

  long make() const { return sys(call, first, second, third); }
};

struct Credentials {
  uid_t users[3];
  gid_t groups[3];
  long extra_count;
  gid_t extra[32];

  bool operator==(const Credentials&) const = default;
};

CR_CLEARED_IN_CHILD Mutex change_mutex;
CredentialChange current_change;
FutexWord open_ticket = 0;  // Identifies the request that is being waited for, or is 0.
uint32_t last_ticket = 0;
std::atomic<bool> any_changed = false;

Credentials own_credentials() {
  Credentials own{};
  sys(SYS_getresuid, &own.users[0], &own.users[1], &own.users[2]);
  sys(SYS_getresgid, &own.groups[0], &own.groups[1], &own.groups[2]);
  own.extra_count = sys(SYS_getgroups, 0, nullptr);
  sys(SYS_getgroups, std::size(own.extra), own.extra);
  return own;
}

// A first thread that has exited stays listed in /proc, but never answers a signal.
bool has_ended(int tid) {
  StackText<48> path;
  path.add("/proc/self/task/").add_number(tid).add("/exe");
  char letter = 0;
  const long result = sys(SYS_readlink, path.c_str(), &letter, 1);
  return result == -ENOENT || result == -ESRCH;
}

void change_in_thread(int tid) {
  if (++last_ticket == 0) last_ticket++;
  open_ticket = last_ticket;
  while (open_ticket != 0 && !has_ended(tid)) {
    send_request_to_thread(tid, {RequestKind::kSetId, last_ticket});
    futex_wait(open_ticket, last_ticket, kAskAgainAfter);
  }
  open_ticket = 0;
}

void change_in_listed_threads(int directory) {
  alignas(dirent64) char entries[1024];
  long size = 0;
  while ((size = sys(SYS_getdents64, directory, entries, sizeof entries)) > 0) {
    for (long offset = 0; offset < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(entries + offset);
      const auto tid = static_cast<int>(parse_unsigned(entry->d_name).value_or(0));
      if (tid != 0 && tid != own_tid()) change_in_thread(tid);
      offset += entry->d_reclen;
    }
  }
}

// A thread may create another before it is asked to change, so the loop repeats until a pass
// changes no thread.
long change_in_all_threads(const CredentialChange& change) {
  const LockGuard locked(change_mutex);
  current_change = change;
  for (bool first = true;; first = false) {
    const long fd = sys(SYS_open, "/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return fd;
    const Fd directory(fd);
    if (const long result = first ? change.make() : 0; result < 0) return result;
    any_changed = false;
    change_in_listed_threads(directory.get());
    if (!any_changed) return 0;
  }
}

// Calls `usual`, which is glibc's function, or `direct` if ids have changed. Checkpoints are
// deferred meanwhile, because the signals in flight to other threads would not survive a restart.
template <class Usual, class Direct>
int with_every_thread(Usual usual, Direct direct) {
  if (!job.active || own_pid() != job.pid) return usual();
  ckpt_disable();
  const int result = ids_have_changed ? with_errno(direct()) : usual();
  const int error = errno;
  ckpt_enable();
  errno = error;
  return result;
}

template <class Usual, class... Args>
int set_id(Usual usual, long call, Args... args) {
  return with_every_thread(usual, [&] {
    return change_in_all_threads({call, syscall_word(args)...});
  });
}

long set_groups_of(const char* user, gid_t group) {
  gid_t first = 0;
  int count = 1;
  getgrouplist(user, group, &first, &count);
  const int room = count = std::min(count, NGROUPS_MAX);
  auto* groups = static_cast<gid_t*>(alloca(room * sizeof(gid_t)));
  getgrouplist(user, group, groups, &count);
  return change_in_all_threads({SYS_setgroups, std::min(count, room), syscall_word(groups)});
}

}  // namespace

void serve_set_id_request(uint64_t value) {
  if (value == 0 || value != open_ticket) return;
  const Credentials before = own_credentials();
  current_change.make();
  if (own_credentials() != before) any_changed = true;
  open_ticket = 0;
  futex_wake_all(open_ticket);
}

}  // namespace cr

using namespace cr;

CR_WRAPPER int setuid(uid_t user) {
  return set_id([&] { return CR_NEXT(setuid)(user); }, SYS_setuid, user);
}

CR_WRAPPER int setgid(gid_t group) {
  return set_id([&] { return CR_NEXT(setgid)(group); }, SYS_setgid, group);
}

CR_WRAPPER int seteuid(uid_t user) {
  if (user == kUnchanged) return with_errno(-EINVAL);
  return set_id([&] { return CR_NEXT(seteuid)(user); }, SYS_setresuid, kUnchanged, user,
                kUnchanged);
}

CR_WRAPPER int setegid(gid_t group) {
  if (group == kUnchanged) return with_errno(-EINVAL);
  return set_id([&] { return CR_NEXT(setegid)(group); }, SYS_setresgid, kUnchanged, group,
                kUnchanged);
}

CR_WRAPPER int setreuid(uid_t real, uid_t effective) {
  return set_id([&] { return CR_NEXT(setreuid)(real, effective); }, SYS_setreuid, real, effective);
}

CR_WRAPPER int setregid(gid_t real, gid_t effective) {
  return set_id([&] { return CR_NEXT(setregid)(real, effective); }, SYS_setregid, real, effective);
}

CR_WRAPPER int setresuid(uid_t real, uid_t effective, uid_t saved) {
  return set_id([&] { return CR_NEXT(setresuid)(real, effective, saved); }, SYS_setresuid, real,
                effective, saved);
}

CR_WRAPPER int setresgid(gid_t real, gid_t effective, gid_t saved) {
  return set_id([&] { return CR_NEXT(setresgid)(real, effective, saved); }, SYS_setresgid, real,
                effective, saved);
}

CR_WRAPPER int setgroups(size_t count, const gid_t* groups) {
  return set_id([&] { return CR_NEXT(setgroups)(count, groups); }, SYS_setgroups, count, groups);
}

CR_WRAPPER int initgroups(const char* user, gid_t group) {
  return with_every_thread([&] { return CR_NEXT(initgroups)(user, group); },
                           [&] { return set_groups_of(user, group); });
}
