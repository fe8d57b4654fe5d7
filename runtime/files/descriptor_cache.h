// Caches which journal record each descriptor writes to, so that most calls of write() need no
// further system call. Every wrapper that closes or replaces a descriptor must call
// forget_descriptor().
#pragma once

#include <atomic>

#include "ckpt/journal/format.h"

namespace cr {

enum class WriteMode : uint8_t {
  kUnknown = 0,
  kUnrecorded = 1,  // A pipe, a socket, or a file whose changes are never undone.
  kInPlace = 2,     // A recorded file, opened without O_APPEND.
  kAppending = 3,   // A recorded file, opened with O_APPEND.
};

// Fits in one word, so that a thread never reads a partly updated entry.
struct CachedDescriptor {
  uint64_t record : 26 = 0;  // The record's offset in the log, divided by the alignment.
  uint64_t tag : 16 = 0;     // The tag of the log that holds the record.
  WriteMode mode : 2 = WriteMode::kUnknown;
  // When the file was last checked for changes from outside the job: the low bits of the wall-clock
  // time, in units of about a second.
  uint64_t second : 8 = 0;
  uint64_t high_bits : 12 = 0;  // The bits of the descriptor's number above the cache index.
};
static_assert(sizeof(CachedDescriptor) == 8);

inline constexpr unsigned kCachedDescriptors = 4096;
inline std::atomic<uint64_t> descriptor_cache[kCachedDescriptors];

inline CachedDescriptor cached_descriptor(unsigned fd) {
  const auto entry = __builtin_bit_cast(
      CachedDescriptor, descriptor_cache[fd % kCachedDescriptors].load(std::memory_order_relaxed));
  return entry.high_bits == fd / kCachedDescriptors ? entry : CachedDescriptor();
}

inline void cache_descriptor(unsigned fd, CachedDescriptor entry) {
  if (fd / kCachedDescriptors >= 1 << 12) return;
  entry.high_bits = fd / kCachedDescriptors;
  descriptor_cache[fd % kCachedDescriptors] = __builtin_bit_cast(uint64_t, entry);
}

// Returns `fd`. The entry is read before it is cleared, so that an unused page of the cache is
// never written and stays out of images.
inline int forget_descriptor(int fd) {
  std::atomic<uint64_t>& entry = descriptor_cache[static_cast<unsigned>(fd) % kCachedDescriptors];
  if (entry.load(std::memory_order_relaxed) != 0) entry = 0;
  return fd;
}

inline void forget_all_descriptors() {
  for (unsigned fd = 0; fd < kCachedDescriptors; fd++) forget_descriptor(static_cast<int>(fd));
}

}  // namespace cr
