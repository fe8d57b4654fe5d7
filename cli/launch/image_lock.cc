#include "cli/launch/image_lock.h"

#include <sys/file.h>
#include <unistd.h>

#include <csignal>

#include "ckpt/proc/stat.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/log.h"
#include "cli/host/host_name.h"

namespace cr {
namespace {

// How long to wait for the lock. A supervisor that has just been killed or evicted takes a moment
// to exit. Once it is dead, the rest of its job may hold the lock for much longer while it frees a
// large memory.
constexpr int64_t kLiveHolderTimeout = kSecond;
constexpr int64_t kDeadHolderTimeout = kMinute;

struct LockHolder {
  uint64_t pid = 0;
  String host;

  bool has_ended() const {
    if (pid == 0 || host != host_name()) return false;
    const Result<ProcessStat> stat = read_stat(static_cast<int>(pid));
    return !stat.ok() || stat->has_ended();
  }
};

LockHolder holder_of(int lock) {
  uint8_t bytes[128];
  Text rest = text_of({bytes, read_at(lock, bytes, 0, "").value_or(0)});
  return {parse_unsigned(take_word(rest)).value_or(0), String(take_word(rest))};
}

Error in_use(const String& image, const LockHolder& holder) {
  const String who = holder.pid == 0
                         ? String()
                         : cat(" (process ", holder.pid, " on ", printable(holder.host), ")");
  return {.message = cat(quote(image), " is locked: a running job", who,
                         " is writing to it; wait for that job, or choose another --image"),
          .code = EWOULDBLOCK};
}

// The previous holder may have removed the file between this process's open() and flock().
bool is_still_named(int fd, const String& path) {
  const Result<FileStatus> open = status_of(fd);
  const Result<FileStatus> named = status_of(path);
  return open.ok() && named.ok() && open->st_ino == named->st_ino;
}

}  // namespace

Result<ImageLock> ImageLock::take(const String& image) {
  if (const auto status = status_of(image); status.ok() && !S_ISREG(status->st_mode)) {
    return failure(quote(image),
                   S_ISDIR(status->st_mode) ? " is a directory" : " is a special file",
                   "; an image is an ordinary file");
  }
  ImageLock lock;
  lock.path_ = sidecar_path(follow_symlinks(image), "lock");
  const int64_t began = monotonic_now();
  while (!lock.file_.valid()) {
    Result<Fd> file = open_file(lock.path_, O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
    if (!file.ok()) {
      Error error = system_failure(-file.error().code, "cannot write the image ", quote(image));
      error.message += "; choose another place with --image";
      return error;
    }
    if (flock(file->get(), LOCK_EX | LOCK_NB) == 0) {
      if (is_still_named(file->get(), lock.path_)) lock.file_ = std::move(*file);
    } else if (errno != EWOULDBLOCK) {
      log_warning("the file system of ", quote(image),
                  " has no locks; do not start this job twice");
      lock.file_ = std::move(*file);
    } else {
      const LockHolder holder = holder_of(file->get());
      const int64_t wait_limit = holder.has_ended() ? kDeadHolderTimeout : kLiveHolderTimeout;
      if (monotonic_now() - began > wait_limit) return in_use(image, holder);
      sleep_for(2 * kMillisecond);
    }
  }
  lock.was_left_behind_ = holder_of(lock.fd()).pid != 0;
  // The holder's id and host serve only for messages and for the length of the wait above, so it
  // does not matter if a full disk or a file size limit prevents this write.
  const auto size_signal = signal(SIGXFSZ, SIG_IGN);
  ignore(write_at(lock.fd(), bytes_of(cat(getpid(), ' ', host_name(), '\n')), 0, lock.path_));
  signal(SIGXFSZ, size_signal);
  return lock;
}

void ImageLock::release() {
  if (file_.valid() && is_still_named(fd(), path_)) unlink(path_.c_str());
  file_.close();
}

}  // namespace cr
