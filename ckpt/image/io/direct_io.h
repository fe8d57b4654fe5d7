// Opens an image with O_DIRECT where that can help. Bypassing the page cache spares one copy and
// one page allocation for each page of the job, which on a fast SSD take longer than the disk does.
// Only a very large save asks for direct I/O; wants_direct_io() in write_pass.cc decides that.
#pragma once

#include "ckpt/base/range.h"
#include "ckpt/sys/file.h"

namespace cr::storage {

// The alignment of a direct transfer's buffer, file offset and size.
inline constexpr uint64_t kDirectAlignment = 4 * kKiB;

// A transfer that misses the cache blocks its thread. This many threads, in addition to one for
// each CPU, keep both the CPUs and the disk busy.
inline constexpr unsigned kThreadsWaitingForDisk = 3;

// Whether the file is on ext4 or XFS, with blocks no larger than kDirectAlignment. Direct I/O does
// not suit network file systems, which need their cache to keep many requests in flight.
bool is_on_local_disk(int fd);

// Whether most of the file is in the page cache, judging from a sample of its pages.
bool is_mostly_cached(int fd);

// Both reopen the file of `fd` with O_DIRECT, for a transfer of about `bytes`. They return an
// invalid Fd if that fails, or if the page cache would be faster: for a small transfer, for a file
// that is not on a local disk, and for reading a file that is mostly cached.
Fd open_for_direct_writing(int fd, uint64_t bytes);
Fd open_for_direct_reading(int fd, uint64_t bytes);

}  // namespace cr::storage
