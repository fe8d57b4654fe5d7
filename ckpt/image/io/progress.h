// The progress bar that is shown while an image is saved, loaded or checked.
#pragma once

#include "ckpt/base/containers.h"
#include "ckpt/sys/clock.h"

namespace cr::storage {

// Draws on the log's descriptor, if that is a terminal. The bar appears once the work has lasted a
// second, and the destructor erases it.
class ProgressBar {
 public:
  ProgressBar(Text activity, uint64_t total_bytes) : activity_(activity), total_(total_bytes) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(uint64_t done_bytes);

 private:
  Text activity_;
  uint64_t total_;
  int64_t start_ = monotonic_now();
  int64_t next_drawing_ = start_ + kSecond;
  bool visible_ = false;
};

// "ckpt: saving [#####---------------] 25%  1.0 GiB/s  3.0 s left"
String progress_line(Text activity, uint64_t done_bytes, uint64_t total_bytes, int64_t elapsed);

}  // namespace cr::storage
