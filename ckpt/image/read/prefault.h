// Prefaulter populates fresh memory in bulk before a restart fills it, which is several times
// faster than one page fault for each page.
#pragma once

#include <atomic>

#include "ckpt/base/range.h"

namespace cr::storage {

class Prefaulter {
 public:
  explicit Prefaulter(uint64_t total_bytes);

  // Populates `addresses`, all of which is about to be written, perhaps by other threads too. Pages
  // that cannot be populated here are left to ordinary page faults.
  void prefault(Range addresses, bool may_use_huge_pages);

 private:
  bool make_huge_page(uint64_t address);
  void fill_huge_page_or_small_ones(uint64_t address);

  bool enabled_;
  // A failed attempt to get a huge page can take long, so the attempts stop after a few failures.
  std::atomic<int> failures_left_;
  // Running means of the time to populate kHugePageSize bytes: as one huge page, and as small
  // pages.
  std::atomic<int64_t> huge_time_ = 0;
  std::atomic<int64_t> small_time_ = 0;
  std::atomic<unsigned> count_ = 0;
};

}  // namespace cr::storage
