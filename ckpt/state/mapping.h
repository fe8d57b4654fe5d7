// A process's address space.
#pragma once

#include "ckpt/image/content.h"
#include "ckpt/sys/memory_policy.h"
#include "ckpt/sys/range.h"

namespace cr {

// Open file descriptions are numbered from 1 across the whole job.
using OpenFileId = uint32_t;
inline constexpr OpenFileId kNoOpenFile = 0;

enum class Backing : uint8_t {
  kAnonymous = 0,  // `content` holds its pages.
  kCarried = 1,    // Part of a file that travels, such as a library. `content` holds all of it.
  kFile = 2,      // Mapped again from `open_file`. If private, `content` holds the `changed` pages.
  kSystemV = 3,   // A System V segment; `inode` is its id.
  kVdso = 4,      // The code that the job's libc calls. `content` holds it.
  kVdsoData = 5,  // The kernel's pages beside that code.
  kMarker = 6,    // See ckpt/job/request.h.
};

enum MappingFlag : uint32_t {
  kGrowsDown = 1 << 0,
  kNoReserve = 1 << 1,
  kLocked = 1 << 2,
  kLockedOnFault = 1 << 3,
  kDontFork = 1 << 4,
  kWipeOnFork = 1 << 5,
  kDontDump = 1 << 6,
  kHugePages = 1 << 7,
  kNoHugePages = 1 << 8,
  kMergeable = 1 << 9,
  kSequential = 1 << 10,
  kRandom = 1 << 11,
  kMayWrite = 1 << 12,  // mprotect() may make it writable.
  kPristine = 1 << 13,  // No page differs from the file's.
  kDroppable = 1 << 14,
  kHugeTlb = 1 << 15,
  kSealed = 1 << 16,  // By mseal().
};

struct Mapping {
  Range range;
  uint32_t protection = 0;  // PROT_ bits.
  uint32_t flags = 0;
  Backing backing = Backing::kAnonymous;
  bool shared = false;
  String name;  // A path without escapes or " (deleted)", or "[heap]", "[stack]" and the like.
  bool deleted = false;  // `name` no longer leads to the mapped file, or never did.
  uint64_t offset = 0;
  uint64_t device = 0;
  uint64_t inode = 0;
  // Bytes in memory or in swap. An estimate for part of a kernel's mapping, so it may only inform
  // reports and the choice of a background save.
  uint64_t resident = 0;
  // The kernel has counted no page in any of its mappings that this one was made from.
  bool unpopulated = false;
  ContentId content = kNoContent;
  Vector<Range> changed;  // Offsets within the mapping.
  OpenFileId open_file = kNoOpenFile;
  Vector<Range> scratch;  // Offsets that the job has excluded, which come back as zeros.
  Vector<Range> guards;   // Offsets with MADV_GUARD_INSTALL.
  MemoryPolicy memory_policy;

  bool has(MappingFlag flag) const { return (flags & flag) != 0; }

  template <class V>
  void fields(V& v) {
    v(1, "range", range);
    v(2, "protection", protection);
    v(3, "flags", flags);
    v(4, "backing", backing);
    v(5, "shared", shared);
    v(6, "name", name);
    v(7, "deleted", deleted);
    v(8, "offset", offset);
    v(9, "device", device);
    v(10, "inode", inode);
    v(11, "resident", resident);
    v(12, "content", content);
    v(13, "changed", changed);
    v(14, "open_file", open_file);
    v(15, "scratch", scratch);
    v(16, "unpopulated", unpopulated);
    v(17, "guards", guards);
    v(18, "memory_policy", memory_policy);
  }
};

// What the kernel notes of an address space, beside its mappings.
struct MemoryBounds {
  Range code;
  Range data;
  Range heap;  // Ends at the program break.
  uint64_t stack_start = 0;
  Range arguments;
  Range environment;
  Bytes auxiliary_vector;

  template <class V>
  void fields(V& v) {
    v(1, "code", code);
    v(2, "data", data);
    v(3, "heap", heap);
    v(4, "stack_start", stack_start);
    v(5, "arguments", arguments);
    v(6, "environment", environment);
    v(7, "auxiliary_vector", auxiliary_vector);
  }
};

}  // namespace cr
