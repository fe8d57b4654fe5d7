#include "ckpt/image/cached_appender.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>

#include "ckpt/sys/forced.h"
#include "ckpt/sys/range.h"

namespace cr::storage {
namespace {

constexpr uint64_t kWritebackStep = 4 * kMiB;
constexpr uint64_t kMostDirty = 32 * kMiB;

// On an overlay the call succeeds, but does not reach the file underneath.
bool can_sync_ranges(int fd) {
  struct statfs disk {};
  sys(SYS_fstatfs, fd, &disk);
  return disk.f_type != OVERLAYFS_SUPER_MAGIC && !forced("no-sync-file-range") &&
         sys(SYS_sync_file_range, fd, 0, 0, 0) == 0;
}

// An error of the disk is reported once only, so the final fsync() might not repeat it.
long write_back(int fd, Range range, unsigned flags) {
  return range.empty() ? 0 : sys_retry(SYS_sync_file_range, fd, range.start, range.size(), flags);
}

}  // namespace

CachedAppender::CachedAppender(int fd, uint64_t& end, unsigned threads)
    : fd_(fd),
      syncs_ranges_(can_sync_ranges(fd)),
      end_(end),
      started_(round_down(end, kWritebackStep)),
      awaited_(started_),
      gauge_(std::min(threads, allowed_cpus()), monotonic_now()) {}

Fault CachedAppender::append(ByteView bytes, uint64_t& position) {
  long result = 0;
  Range ripe;
  {
    const Locked locked(mutex_);
    position = end_;
    const int64_t start = monotonic_now();
    result = await_old_writeback();
    if (result == 0) result = write_exactly(fd_, bytes, end_);
    if (result == 0) end_ += bytes.size();
    gauge_.note_write(bytes.size(), start, monotonic_now());
    ripe = {started_, round_down(end_, kWritebackStep)};
    started_ = ripe.end;
  }
  if (result == 0 && syncs_ranges_) result = write_back(fd_, ripe, SYNC_FILE_RANGE_WRITE);
  return result == 0 ? Fault{} : Fault{Fault::kImageUnwritable, result};
}

// Dirty pages count against the job's cgroup, and cannot be reclaimed.
long CachedAppender::await_old_writeback() {
  if (started_ - awaited_ < kMostDirty) return 0;
  if (!syncs_ranges_) {
    awaited_ = started_;
    return sys_retry(SYS_fdatasync, fd_);
  }
  const Range oldest{awaited_, started_ - kMostDirty + kWritebackStep};
  awaited_ = oldest.end;
  return write_back(
      fd_, oldest,
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
}

}  // namespace cr::storage
