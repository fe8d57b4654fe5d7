// The progress bar that is shown while an image is saved, loaded or checked.
#pragma once

#include <atomic>

#include "ckpt/sys/clock.h"
#include "ckpt/sys/pages.h"

namespace cr::storage {

struct Progress {
  Progress(Text its_activity, uint64_t total_bytes);

  Text activity;
  uint64_t total;
  int64_t start = monotonic_now();
  std::atomic<uint64_t> done = 0;
  std::atomic<int64_t> next_drawing;
  std::atomic<bool> is_visible = false;
};

// Draws on the log's descriptor, if that is a terminal. The bar appears once the work has lasted a
// second, and the destructor erases it.
class ProgressBar {
 public:
  ProgressBar(Text activity, uint64_t total_bytes);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // Any thread may count, but only one draws.
  void count(uint64_t bytes) { progress_.done += bytes; }
  void draw();

 private:
  Progress own_;
  Progress& progress_;
};

// While this exists, all bars of this process and of the processes that it forks are one bar.
class SharedProgress {
 public:
  SharedProgress(Text activity, uint64_t total_bytes);
  SharedProgress(const SharedProgress&) = delete;
  SharedProgress& operator=(const SharedProgress&) = delete;
  ~SharedProgress();

  // Clears the line for a message. The next bar that draws brings it back.
  static void erase();

 private:
  Pages memory_;
};

// "ckpt: saving [#####---------------] 25%  1.0 GiB/s  3.0 s left"
String progress_line(Text activity, uint64_t done_bytes, uint64_t total_bytes, int64_t elapsed);

}  // namespace cr::storage
