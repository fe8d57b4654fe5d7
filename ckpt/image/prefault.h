// Gets fresh memory its pages in bulk, which is several times faster than a fault for each.
#pragma once

#include <atomic>

#include "ckpt/sys/range.h"

namespace cr::storage {

class Prefaulter {
 public:
  explicit Prefaulter(uint64_t total_bytes);

  // All of `addresses` is being written, perhaps by other threads too. Whatever fails here is left
  // to ordinary faults.
  void prefault(Range addresses, bool may_use_huge_pages);

 private:
  bool make_huge_page(uint64_t address);

  bool enabled_;
  // A search for a huge page that fails may have taken long.
  std::atomic<int> failures_left_;
};

}  // namespace cr::storage
