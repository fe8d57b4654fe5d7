// Where ImageReader::load() puts a content.
#pragma once

#include "ckpt/base/range.h"
#include "ckpt/image/format/content.h"

namespace cr {

// Identifies a stored page of an image: pages with the same origin have the same bytes. Zero stands
// for a page that has never been loaded.
using PageOrigin = uint64_t;

struct Destination {
  ContentId content = kNoContent;
  // Writable, private anonymous memory at which the content starts. Holes are not touched, so they
  // need not be mapped.
  uint8_t* memory = nullptr;
  bool may_use_huge_pages = true;

  // Null for fresh memory. Otherwise the memory may hold pages that it shares with other processes,
  // and this array has the origin of each page of the content. A page that has the right bytes
  // already is not written to, so it stays shared.
  PageOrigin* origins = nullptr;
  // Whether load() records the pages that it loads in `origins`.
  bool updates_origins = false;
  // Used only with `origins`: the sorted ranges that load() must leave as they are. Adding
  // `skipped_start` to a range gives its offsets in the content.
  std::span<const Range> skipped;
  uint64_t skipped_start = 0;
};

}  // namespace cr
