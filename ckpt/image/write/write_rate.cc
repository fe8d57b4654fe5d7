#include "ckpt/image/write/write_rate.h"

#include "ckpt/image/io/direct_io.h"
#include "ckpt/image/io/image_file.h"
#include "ckpt/image/io/workers.h"
#include "ckpt/sys/forced.h"

namespace cr::storage {
namespace {

// A smaller pass is over in about a second either way, so it keeps its image small.
constexpr uint64_t kLeastBytes = 512 * kMiB;
// The pass skips zstd for this long in any case, to see what the disk can do.
constexpr int64_t kTrialTime = 100 * kMillisecond;
// About what zstd's level 1 takes on one CPU, of a heap of small objects.
constexpr uint64_t kZstdBytesPerMillisecond = 300 * kKiB;

// A larger image must not make the save fail, and a shared file system's quota cannot be seen.
bool has_ample_room(int fd, uint64_t bytes) {
  return is_on_local_disk(fd) && free_disk_space(fd) / 4 > bytes;
}

}  // namespace

WriteRate WriteRate::start(int fd, uint64_t bytes) {
  return {.may_skip_zstd = bytes >= kLeastBytes && has_ample_room(fd, bytes),
          .start_time = monotonic_now(),
          .cpus = allowed_cpu_count()};
}

bool WriteRate::outruns_zstd(uint64_t bytes_written, int64_t now) const {
  if (!may_skip_zstd) return forced("fast-disk");
  const int64_t elapsed = now - start_time;
  return elapsed < kTrialTime ||
         bytes_written > cpus * kZstdBytesPerMillisecond * (elapsed / kMillisecond);
}

}  // namespace cr::storage
