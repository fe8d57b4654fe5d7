// Reading and writing past the page cache. That spares a copy and a page for every page of the job,
// which on a fast SSD cost more than the disk does.
#pragma once

#include "ckpt/sys/file.h"
#include "ckpt/sys/range.h"

namespace cr::storage {

// Of a direct transfer's memory, position and size.
inline constexpr uint64_t kDirectAlignment = 4 * kKiB;

// A direct transfer blocks its thread. So many threads beyond one for each CPU keep both the CPUs
// and the disk busy.
inline constexpr unsigned kThreadsForDirectIo = 3;

// Network file systems need their cache to keep many requests in flight.
bool is_on_local_disk(int fd);

// Judged from a sample of its pages.
bool is_mostly_cached(int fd);

// Both open the file of `fd` again, for moving about `bytes`. They return no descriptor where the
// cache would do better.
Fd open_for_direct_writing(int fd, uint64_t bytes);
Fd open_for_direct_reading(int fd, uint64_t bytes);

}  // namespace cr::storage
