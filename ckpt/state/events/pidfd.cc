// Saves and restores pidfds. A pidfd for a process outside the job is restored as a pidfd for a
// process that has exited.
#include <sys/wait.h>

#include <algorithm>

#include "ckpt/state/kind/each_file.h"
#include "ckpt/sys/log.h"
#include "ckpt/sys/task.h"

namespace cr {
namespace {

constexpr int kPidfdThread = O_EXCL;

Result<Fd> open_pidfd(long pid, int flags) {
  const long fd = sys(SYS_pidfd_open, pid, flags);
  if (fd == -ENOSYS) return wrong_host("the job holds a pidfd, which needs Linux 5.3 or later");
  return checked_fd(fd, "cannot make a pidfd for process ", pid);
}

Result<Fd> open_ended_process() {
  const long child = raw_fork(0);
  if (child == 0) exit_process(0);
  CR_TRY(check(child, "cannot start a process for a pidfd"));
  Result<Fd> fd = open_pidfd(child, 0);
  sys_retry(SYS_wait4, child, nullptr, __WALL, nullptr);
  return fd;
}

bool in_job(const Snapshot& snapshot, int pid) {
  return std::ranges::find(snapshot.processes, pid, &Process::pid) != snapshot.processes.end();
}

struct Pidfd {
  OpenFileId file = kNoOpenFile;
  int pid = 0;          // -1 if the process has been reaped.
  bool thread = false;  // Opened with PIDFD_THREAD.

  template <class V>
  void fields(V& v) {
    v(1, "file", file);
    v(2, "pid", pid);
    v(3, "thread", thread);
  }

  static bool claims(const LiveFile& live) {
    return live.link == "anon_inode:[pidfd]" || live.link.starts_with("pidfd:");
  }

  static Result<Pidfd> capture(CaptureContext& capture, const LiveFile& live) {
    CR_ASSIGN(const String info, read_fdinfo(capture, live.holders[0]));
    const Pidfd pidfd{
        .pid = static_cast<int>(parse_signed(find_field(info, "Pid").value_or("")).value_or(0)),
        .thread = (live.flags & kPidfdThread) != 0};
    if (pidfd.thread && pidfd.pid > 0 && !in_job(capture.snapshot, pidfd.pid)) {
      return failure(describe_holder(capture, live.holders[0]),
                     " is a pidfd for a thread, which cannot be saved; close it first");
    }
    return pidfd;
  }

  Result<Fd> restore(const RestoreContext& restore_context) const {
    if (in_job(restore_context.snapshot, pid)) {
      return open_pidfd(restore_context.keep_ids ? pid : own_pid(), thread ? kPidfdThread : 0);
    }
    if (pid >= 0)
      log_warning("the job's pidfd for outside process ", pid, " now shows it as ended");
    return open_ended_process();
  }
};

}  // namespace

extern const Kind kPidfdKind = make_kind<EachFile<Pidfd>>(25, "pidfd");

}  // namespace cr
