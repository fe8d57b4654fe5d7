// Saves and restores signal-driven I/O on files of any kind: O_ASYNC, F_SETOWN and F_SETSIG.
#include <algorithm>

#include "ckpt/state/kind/kind.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

bool is_in_job(const Snapshot& snapshot, const f_owner_ex& owner) {
  // The snapshot does not record the process group that the job was started in.
  if (owner.type == F_OWNER_PGRP && owner.pid == sys(SYS_getpgid, 0)) return true;
  return std::ranges::any_of(snapshot.processes, [&](const Process& process) {
    if (owner.type == F_OWNER_PGRP) return process.group == owner.pid;
    return process.pid == owner.pid ||
           std::ranges::count(process.threads, owner.pid, &Thread::tid) != 0;
  });
}

struct SignalOwners {
  struct Owner {
    SavedHolder holder;
    int type = F_OWNER_PID;
    int id = 0;      // The thread, process or group that gets the signal, as `type` says, or 0.
    int signal = 0;  // The value of F_SETSIG, in which 0 stands for SIGIO.
    bool async = false;
    bool is_outside = false;  // The owner is a process or group outside the job.
    bool is_dnotify = false;  // The file is a directory that the job watches with F_NOTIFY.

    template <class V>
    void fields(V& v) {
      v(1, "holder", holder);
      v(2, "type", type);
      v(3, "id", id);
      v(4, "signal", signal);
      v(5, "async", async);
      v(6, "is_outside", is_outside);
      v(7, "is_dnotify", is_dnotify);
    }
  };

  using Record = ListRecord<Owner, "owners">;

  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> files) {
    Record record;
    for (const LiveFile& file : files) {
      f_owner_ex owner{};
      if (sys(SYS_fcntl, file.fd, F_GETOWN_EX, &owner) < 0) continue;
      const auto signal = static_cast<int>(sys(SYS_fcntl, file.fd, F_GETSIG));
      const bool async = (file.flags & O_ASYNC) != 0;
      if (owner.pid == 0 && signal == 0 && !async) continue;
      // F_NOTIFY makes the caller the directory's owner, which is the only sign of it. Its event
      // mask cannot be read back.
      record.items.push_back({saved_holder(capture, file.holders[0]), owner.type, owner.pid, signal,
                              async, owner.pid != 0 && !is_in_job(capture.snapshot, owner),
                              owner.pid != 0 && S_ISDIR(file.status.st_mode)});
    }
    return record;
  }

  static long restore_owner(const Owner& saved, bool keep_ids) {
    const struct {
      int type;
      int id;
    } owner = {saved.type, saved.id};
    if (saved.id == 0) return 0;
    if (saved.is_dnotify) {
      log_warning("the directory at descriptor ", saved.holder.number, " loses its F_NOTIFY watch");
    }
    if (saved.is_outside) {
      log_warning("descriptor ", saved.holder.number, " no longer signals process ", saved.id,
                  ", which is outside the job");
      return 0;
    }
    if (keep_ids && sys(SYS_fcntl, saved.holder.number, F_SETOWN_EX, &owner) == 0) return 0;
    if (saved.type == F_OWNER_TID && saved.id != saved.holder.pid) {
      log_warning("descriptor ", saved.holder.number, " now signals its process, not thread ",
                  saved.id);
    }
    // The owner's id has changed, or it is a thread that has not started yet, so use the process.
    return sys(SYS_fcntl, saved.holder.number, F_SETOWN, own_pid());
  }

  static Status finish(const Record& record, const RestoreContext& restore_context,
                       const Process& process) {
    for (const Owner& saved : record.items) {
      if (saved.holder.pid != process.pid) continue;
      const int fd = saved.holder.number;
      long result = sys(SYS_fcntl, fd, F_SETSIG, saved.signal);
      if (result == 0) result = restore_owner(saved, restore_context.keep_ids);
      // Set O_ASYNC only now, because each signal carries the descriptor number that set the flag.
      if (result == 0 && saved.async) {
        result = sys(SYS_fcntl, fd, F_SETFL, sys(SYS_fcntl, fd, F_GETFL) | O_ASYNC);
      }
      CR_TRY(check(result, "cannot restore the signal of descriptor ", fd));
    }
    return {};
  }
};

}  // namespace

extern const Kind kSignalOwnerKind = make_kind<SignalOwners>(6, "signal owners");

}  // namespace cr
