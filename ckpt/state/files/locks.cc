// Saves and restores flock(), POSIX and open file description locks, on files of any kind.
#include "ckpt/state/files/locks.h"

#include <sys/file.h>

#include "ckpt/state/kind/inherited.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

// How long to wait for a lock. The job's last run may have just been killed and still hold it.
constexpr int64_t kTimeout = 2 * kSecond;

struct flock range_of(const Lock& lock) {
  return {.l_type = static_cast<short>(lock.exclusive ? F_WRLCK : F_RDLCK),
          .l_whence = SEEK_SET,
          .l_start = lock.start,
          .l_len = lock.length};
}

long take_lock(const Lock& lock, int fd) {
  if (lock.type == LockType::kFlock) {
    return sys(SYS_flock, fd, (lock.exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB);
  }
  const struct flock wanted = range_of(lock);
  return sys(SYS_fcntl, fd, lock.type == LockType::kPosix ? F_SETLK : F_OFD_SETLK, &wanted);
}

bool is_held_by_another(const Lock& lock, int fd) {
  if (lock.type == LockType::kFlock) return take_lock(lock, fd) == -EWOULDBLOCK;
  struct flock found = range_of(lock);
  return sys(SYS_fcntl, fd, F_GETLK, &found) == 0 && found.l_type != F_UNLCK;
}

// Whether the lock belongs to whoever started the job. In `flock FILE ckpt run ...`, the flock
// command has already taken the lock again for the resumed job.
bool is_inherited_lock(const Lock& lock, const FileStatus& status,
                       const RestoreContext& restore_context) {
  return lock.type != LockType::kPosix && is_inherited(restore_context.context, status);
}

struct Locks {
  using Record = ListRecord<Lock, "locks">;

  // A process's fdinfo lists the locks of the open file description, but only that process's POSIX
  // locks.
  static Status add_locks(const CaptureContext& capture, const LiveFile& file, Holder holder,
                          Record& record) {
    CR_ASSIGN(const String info, read_fdinfo(capture, holder));
    for (Text rest = info; !rest.empty();) {
      Text line = take_until(rest, '\n');
      if (take_until(line, ':') != "lock") continue;
      std::optional<Lock> lock = parse_lock(trim(line));
      if (!lock) {
        return failure(describe_holder(capture, holder), " has a lease on ", quote(file.link),
                       ", which cannot be saved; checkpoint while the job does not hold it");
      }
      if (lock->type != LockType::kPosix && holder.process != file.holders[0].process) continue;
      lock->id = file.id;
      lock->holder = saved_holder(capture, holder);
      record.items.push_back(*lock);
    }
    return {};
  }

  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> files) {
    Record record;
    for (const LiveFile& file : files) {
      if (file.fd < 0) continue;
      for (size_t i = 0; i < file.holders.size(); i++) {
        if (i > 0 && file.holders[i].process == file.holders[i - 1].process) continue;
        CR_TRY(add_locks(capture, file, file.holders[i], record));
      }
    }
    return record;
  }

  // Only checks that the locks are free. This runs before any file is rolled back, because a file
  // that another process has locked is in use and must not be changed.
  static Status restore(const Record& record, ReopenedFiles& reopened) {
    const int64_t deadline = monotonic_now() + kTimeout;
    for (const Lock& lock : record.items) {
      CR_ASSIGN(const OpenFile* saved, reopened.saved(lock.id));
      if (!saved->label.starts_with('/')) continue;
      const String path = reopened.restore_context.relocate(saved->label);
      const Result<FileStatus> status = status_of(path);
      if (!status.ok() || !(S_ISREG(status->st_mode) || S_ISDIR(status->st_mode))) continue;
      if (is_inherited_lock(lock, *status, reopened.restore_context)) continue;
      const Result<Fd> file = open_file(path, (saved->flags & O_ACCMODE) | O_NONBLOCK);
      while (file.ok() && !reopened.restore_context.context.settings.allow.files &&
             is_held_by_another(lock, file->get())) {
        if (monotonic_now() > deadline) {
          return failure("the job had a lock on ", quote(path),
                         ", which another process holds now; wait for it to finish, or go on "
                         "without the lock with --allow files");
        }
        sleep_for(10 * kMillisecond);
      }
    }
    return {};
  }

  // Takes the locks. This cannot happen earlier, because closing any descriptor of a file drops the
  // process's POSIX locks on that file.
  static Status finish(const Record& record, const RestoreContext& restore_context,
                       const Process& process) {
    for (const Lock& lock : record.items) {
      if (lock.holder.pid != process.pid) continue;
      const long result = take_lock(lock, lock.holder.number);
      if (result == 0 ||
          is_inherited_lock(lock, status_of(lock.holder.number).value_or({}), restore_context))
        continue;
      CR_ASSIGN(const OpenFile* saved, saved_open_file(restore_context.snapshot, lock.id));
      Error error = system_failure(result, "cannot lock ", quote(saved->label), " again");
      // All eventfds, timerfds and the like on a host share one inode, which any program may lock.
      if (!restore_context.context.settings.allow.files &&
          !saved->label.starts_with("anon_inode:")) {
        return failure(error.message, "; go on without the lock with --allow files");
      }
      log_warning(error.message);
    }
    return {};
  }
};

}  // namespace

std::optional<Lock> parse_lock(Text line) {
  Text words[8];
  for (Text& word : words) word = take_word(line);
  Lock lock{.exclusive = words[3] == "WRITE", .start = parse_signed(words[6]).value_or(0)};
  const int64_t last = parse_signed(words[7]).value_or(INT64_MAX);
  if (lock.start < 0 || last < lock.start) return std::nullopt;
  if (last != INT64_MAX) lock.length = last - lock.start + 1;
  if (words[1] == "POSIX") {
    lock.type = LockType::kPosix;
  } else if (words[1] == "OFDLCK") {
    lock.type = LockType::kOpenFileDescription;
  } else if (words[1] != "FLOCK") {
    return std::nullopt;
  }
  return lock;
}

extern const Kind kLockKind = make_kind<Locks>(5, "locks");

}  // namespace cr
