// The records that describe a process's address space.
#pragma once

#include "ckpt/base/range.h"
#include "ckpt/image/format/content.h"
#include "ckpt/proc/memory_policy.h"

namespace cr {

// Open file descriptions are numbered from 1 across the whole job.
using OpenFileId = uint32_t;
inline constexpr OpenFileId kNoOpenFile = 0;

enum class Backing : uint8_t {
  kAnonymous = 0,  // `content` holds the pages.
  // Part of a file that is stored in the image, such as a library. `content` holds the whole range.
  kCarried = 1,
  // Mapped again from `open_file`. If the mapping is private, `content` holds the `changed` pages.
  kFile = 2,
  kSystemV = 3,   // A System V shared memory segment, whose id is `inode`.
  kVdso = 4,      // The vDSO code that the job's libc calls. `content` holds the code.
  kVdsoData = 5,  // The kernel's [vvar] pages beside the vDSO.
  kMarker = 6,  // The named memfd that identifies a process as a job; see ckpt/protocol/request.h.
};

enum MappingFlag : uint32_t {
  kGrowsDown = 1 << 0,
  kNoReserve = 1 << 1,
  kLocked = 1 << 2,
  kLockedOnFault = 1 << 3,
  kDontFork = 1 << 4,
  kWipeOnFork = 1 << 5,
  kDontDump = 1 << 6,
  kHugePages = 1 << 7,  // MADV_HUGEPAGE. Also set for a hugetlb mapping.
  kNoHugePages = 1 << 8,
  kMergeable = 1 << 9,
  kSequential = 1 << 10,
  kRandom = 1 << 11,
  kMayWrite = 1 << 12,   // mprotect() is allowed to make the mapping writable.
  kPristine = 1 << 13,   // No page differs from the mapped file.
  kDroppable = 1 << 14,  // MAP_DROPPABLE. Its pages are not saved.
  kHugeTlb = 1 << 15,    // Backed by hugetlb pages rather than by transparent huge pages.
  kSealed = 1 << 16,     // Sealed with mseal().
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
  // Bytes in memory or in swap. This is only an estimate if the mapping is part of a larger kernel
  // mapping, so use it only for reports and to decide on a background save.
  uint64_t resident = 0;
  // smaps counted no page in any of the kernel's mappings that this record covers.
  bool unpopulated = false;
  // All pages come straight from the file's page cache: the process has changed none, and the
  // mapping is not a restart's copy. So every such mapping of the same part of that file has the
  // same bytes. kPristine says less, since it also holds for memory that a restart has unpacked.
  bool is_page_cache = false;
  // Another process may share some of the pages, as after a fork. `exclusive` below lists the
  // offsets of the pages that are known not to be shared. Both fields only tell a restart where
  // sharing is worth a try.
  bool may_share_pages = true;
  ContentId content = kNoContent;
  // The pages that differ from the file, as offsets within the mapping.
  CompactVector<Range> changed;
  OpenFileId open_file = kNoOpenFile;
  // The content begins with a hole of this size, which lines its blocks up with addresses. Equal
  // memory then gives equal blocks, even where a mapping has grown downwards.
  uint32_t content_offset = 0;
  // Offsets that the job has passed to ckpt_exclude(). They are restored as zeros.
  CompactVector<Range> scratch;
  CompactVector<Range> guards;  // Offsets of the guard pages from MADV_GUARD_INSTALL.
  MemoryPolicy memory_policy;
  CompactVector<Range> exclusive;  // See `may_share_pages`.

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
    v(19, "is_page_cache", is_page_cache);
    v(20, "may_share_pages", may_share_pages);
    v(21, "exclusive", exclusive);
    v(22, "content_offset", content_offset);
  }
};

// The addresses that the kernel keeps in a process's mm_struct, and its auxiliary vector.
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
