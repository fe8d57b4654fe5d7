#include "ckpt/image/io/direct_io.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>

#include "ckpt/sys/forced.h"

namespace cr::storage {
namespace {

constexpr uint64_t kMinBytes = 16 * kMiB;

bool may_benefit(int fd, uint64_t bytes) {
  return bytes >= kMinBytes && is_on_local_disk(fd) && !forced("no-direct-io");
}

bool is_page_cached(int fd, uint64_t position) {
  const long page = sys(SYS_mmap, 0, kPageSize, PROT_READ, MAP_SHARED, fd, position);
  if (page < 0) return true;
  uint8_t state = 1;
  sys(SYS_mincore, page, kPageSize, &state);
  sys(SYS_munmap, page, kPageSize);
  return (state & 1) != 0;
}

Fd reopen(int fd, int access) {
  return open_file(cat("/proc/thread-self/fd/", fd), access | O_DIRECT).value_or({});
}

}  // namespace

bool is_on_local_disk(int fd) {
  struct statfs disk {};
  sys(SYS_fstatfs, fd, &disk);
  return (disk.f_type == EXT4_SUPER_MAGIC || disk.f_type == XFS_SUPER_MAGIC) &&
         static_cast<uint64_t>(disk.f_bsize) <= kDirectAlignment;
}

bool is_mostly_cached(int fd) {
  constexpr uint64_t kSamples = 16;
  const uint64_t stride = status_of(fd).value_or({}).st_size / kSamples;
  unsigned cached = 0;
  for (uint64_t sample = 0; sample < kSamples; sample++) {
    cached += is_page_cached(fd, round_down(sample * stride + stride / 2, kPageSize)) ? 1 : 0;
  }
  return cached > kSamples / 2;
}

Fd open_for_direct_writing(int fd, uint64_t bytes) {
  return may_benefit(fd, bytes) ? reopen(fd, O_WRONLY) : Fd();
}

Fd open_for_direct_reading(int fd, uint64_t bytes) {
  return may_benefit(fd, bytes) && !is_mostly_cached(fd) ? reopen(fd, O_RDONLY) : Fd();
}

}  // namespace cr::storage
