#include "ckpt/image/io/cached_appender.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>

#include "ckpt/base/range.h"
#include "ckpt/image/io/direct_io.h"
#include "ckpt/sys/forced.h"

namespace cr::storage {
namespace {

constexpr uint64_t kWritebackStep = 4 * kMiB;
constexpr uint64_t kMaxDirty = 32 * kMiB;
constexpr uint64_t kSyncStep = 32 * kMiB;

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

// A test that forces the disk's speed syncs after every write, so that a small image is enough to
// measure it.
uint64_t sync_step() { return forced("fast-disk") || forced("slow-disk") ? 1 : kSyncStep; }

long timed_sync(int fd, DiskSpeedProbe::Interval& interval) {
  if (forced("sync-fails")) return -EIO;
  if (forced("fast-disk")) {
    interval = {.length = kSecond, .copying = kSecond};
    return 0;
  }
  const int64_t start = monotonic_now();
  const long result = sys_retry(SYS_fdatasync, fd);
  interval.syncing = forced("slow-disk") ? kMinute : monotonic_now() - start;
  return result;
}

}  // namespace

CachedAppender::CachedAppender(int fd, uint64_t& end, unsigned threads)
    : fd_(fd),
      syncs_ranges_(can_sync_ranges(fd)),
      end_(end),
      started_(round_down(end, kWritebackStep)),
      awaited_(started_),
      gauge_(std::min(threads, allowed_cpu_count()), monotonic_now()),
      is_local_(is_on_local_disk(fd)),
      interval_position_(end),
      interval_start_(monotonic_now()) {}

unsigned CachedAppender::waiting_threads(int fd, uint64_t bytes) {
  return bytes > kSyncStep && is_on_local_disk(fd) ? 1 : 0;
}

WorkerError CachedAppender::append(ByteView bytes, uint64_t& position) {
  long result = 0;
  Range to_write_back;
  std::optional<DiskSpeedProbe::Interval> interval;
  {
    const LockGuard locked(mutex_);
    position = end_;
    const int64_t start = monotonic_now();
    result = await_old_writeback();
    if (result == 0) result = copy_to_cache(bytes);
    gauge_.note_write(bytes.size(), start, monotonic_now());
    to_write_back = {started_, round_down(end_, kWritebackStep)};
    started_ = to_write_back.end;
    interval = end_interval_if_due();
  }
  if (result == 0 && syncs_ranges_) result = write_back(fd_, to_write_back, SYNC_FILE_RANGE_WRITE);
  if (result == 0 && interval) result = run_intermediate_sync(*interval);
  return write_error_of(result);
}

long CachedAppender::copy_to_cache(ByteView bytes) {
  const int64_t start = read_clock(CLOCK_THREAD_CPUTIME_ID);
  const long result = write_exactly(fd_, bytes, end_);
  interval_copy_time_ += read_clock(CLOCK_THREAD_CPUTIME_ID) - start;
  if (result == 0) end_ += bytes.size();
  return result;
}

std::optional<DiskSpeedProbe::Interval> CachedAppender::end_interval_if_due() {
  if (!is_local_ || sync_is_under_way_ ||
      speed_probe_.conclusion() == DiskSpeedProbe::kDiskMuchSlower ||
      end_ - interval_position_ < sync_step()) {
    return {};
  }
  sync_is_under_way_ = true;
  interval_position_ = end_;
  const int64_t now = monotonic_now();
  return DiskSpeedProbe::Interval{now - std::exchange(interval_start_, now),
                                  std::exchange(interval_copy_time_, 0)};
}

// Syncs the file in the middle of the save. A disk with a large cache of its own, such as that of a
// virtual machine, would otherwise leave its work to the final fsync(), while the CPUs are idle.
long CachedAppender::run_intermediate_sync(DiskSpeedProbe::Interval interval) {
  const long result = timed_sync(fd_, interval);
  const LockGuard locked(mutex_);
  speed_probe_.note(interval);
  sync_is_under_way_ = false;
  return result;
}

// Bounds the number of dirty pages, which count against the job's cgroup and cannot be reclaimed.
long CachedAppender::await_old_writeback() {
  if (started_ - awaited_ < kMaxDirty) return 0;
  if (!syncs_ranges_) {
    awaited_ = started_;
    return sys_retry(SYS_fdatasync, fd_);
  }
  const Range oldest{awaited_, started_ - kMaxDirty + kWritebackStep};
  awaited_ = oldest.end;
  return write_back(
      fd_, oldest,
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
}

}  // namespace cr::storage
