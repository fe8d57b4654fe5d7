#include "ckpt/image/io/cached_appender.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>

#include <bit>

#include "ckpt/base/range.h"
#include "ckpt/image/io/direct_io.h"
#include "ckpt/sys/forced.h"

namespace cr::storage {
namespace {

constexpr uint64_t kStepsUnderWay = 8;
constexpr uint64_t kLeastWritebackStep = 64 * kKiB;
// A save that may have fewer dirty bytes than this is near its memory limit.
constexpr uint64_t kFewDirtyBytes = 4 * kMiB;
constexpr uint64_t kSyncStep = 32 * kMiB;
// A disk that takes this long to sync kSyncStep bytes is always busy, so more syncs would only add
// seeks.
constexpr int64_t kSlowSync = 200 * kMillisecond;
constexpr unsigned kSlowSyncsToStop = 3;

// On overlayfs, sync_file_range() succeeds but does not reach the underlying file.
bool can_sync_ranges(int fd) {
  struct statfs disk {};
  sys(SYS_fstatfs, fd, &disk);
  return disk.f_type != OVERLAYFS_SUPER_MAGIC && !forced("no-sync-file-range") &&
         sys(SYS_sync_file_range, fd, 0, 0, 0) == 0;
}

// The caller must not ignore a failure: the kernel reports a disk error only once, so the final
// fsync() might succeed.
long write_back(int fd, Range range, unsigned flags) {
  return range.empty() ? 0 : sys_retry(SYS_sync_file_range, fd, range.start, range.size(), flags);
}

}  // namespace

CachedAppender::CachedAppender(int fd, uint64_t& end, uint64_t most_dirty)
    : fd_(fd),
      syncs_ranges_(can_sync_ranges(fd)),
      writeback_step_(std::bit_floor(std::max(most_dirty / kStepsUnderWay, kLeastWritebackStep))),
      end_(end),
      started_(round_down(end, writeback_step_)),
      awaited_(started_),
      is_local_(is_on_local_disk(fd)),
      synced_(end) {}

unsigned CachedAppender::waiting_threads(int fd, uint64_t bytes) {
  return bytes > kSyncStep && is_on_local_disk(fd) ? 1 : 0;
}

WorkerError CachedAppender::append(ByteView bytes, uint64_t& position) {
  long result = 0;
  Range to_write_back;
  bool must_sync = false;
  {
    const LockGuard locked(mutex_);
    position = end_;
    result = await_old_writeback();
    if (result == 0) result = write_exactly(fd_, bytes, end_);
    if (result == 0) end_ += bytes.size();
    to_write_back = {started_, round_down(end_, writeback_step_)};
    started_ = to_write_back.end;
    must_sync = begin_sync_if_due();
  }
  if (result == 0 && syncs_ranges_) result = write_back(fd_, to_write_back, SYNC_FILE_RANGE_WRITE);
  if (result == 0 && must_sync) result = run_intermediate_sync();
  return write_error_of(result);
}

bool CachedAppender::begin_sync_if_due() {
  if (!is_local_ || sync_is_under_way_ || slow_syncs_in_a_row_ == kSlowSyncsToStop ||
      (end_ - synced_ < kSyncStep && !forced("frequent-syncs")))
    return false;
  sync_is_under_way_ = true;
  synced_ = end_;
  return true;
}

// Syncs the file in the middle of the save. A disk with a large cache of its own, such as that of a
// virtual machine, would otherwise leave its work to the final fsync(), while the CPUs are idle.
long CachedAppender::run_intermediate_sync() {
  const int64_t start = monotonic_now();
  const long result = forced("sync-fails") ? -EIO : sys_retry(SYS_fdatasync, fd_);
  const bool was_slow = monotonic_now() - start > kSlowSync;
  const LockGuard locked(mutex_);
  slow_syncs_in_a_row_ = was_slow ? slow_syncs_in_a_row_ + 1 : 0;
  sync_is_under_way_ = false;
  return result;
}

// Bounds the number of dirty pages, which count against the job's cgroup and cannot be reclaimed.
long CachedAppender::await_old_writeback() {
  const uint64_t most_dirty = kStepsUnderWay * writeback_step_;
  if (started_ - awaited_ < most_dirty) return 0;
  if (!syncs_ranges_) {
    awaited_ = started_;
    return sys_retry(SYS_fdatasync, fd_);
  }
  const Range oldest{awaited_, started_ - most_dirty + writeback_step_};
  awaited_ = oldest.end;
  const long result =
      write_back(fd_, oldest,
                 SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
  // When the kernel has to reclaim a page, it keeps a note of the page, for which the job is
  // charged. The range starts early, since a large folio is dropped only if all of it is in the
  // range.
  if (most_dirty < kFewDirtyBytes) {
    const uint64_t start = round_down(oldest.start, kHugePageSize);
    sys(SYS_fadvise64, fd_, start, oldest.end - start, POSIX_FADV_DONTNEED);
  }
  return result;
}

}  // namespace cr::storage
