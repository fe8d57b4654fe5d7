#include "ckpt/image/io/progress.h"

#include <sys/ioctl.h>

#include <algorithm>

#include "ckpt/sys/file.h"
#include "ckpt/sys/log.h"

namespace cr::storage {
namespace {

constexpr int64_t kDrawingInterval = 200 * kMillisecond;

void replace_line(Text line) {
  ignore(write_all(log_descriptor(), bytes_of(cat("\r", line, "\x1b[K")), "the terminal"));
}

}  // namespace

String progress_line(Text activity, uint64_t done_bytes, uint64_t total_bytes, int64_t elapsed) {
  constexpr size_t kWidth = 20;
  const auto done = static_cast<double>(std::max<uint64_t>(done_bytes, 1));
  const double share = done / std::max(static_cast<double>(total_bytes), done);
  const auto time = static_cast<double>(std::max<int64_t>(elapsed, 1));
  const auto filled = static_cast<size_t>(share * kWidth);
  const double left = std::min(time / share - time, 1e18);
  return cat("ckpt: ", activity, " [", String(filled, '#'), String(kWidth - filled, '-'), "] ",
             static_cast<int>(share * 100), "%  ",
             human_size(static_cast<uint64_t>(done / time * kSecond)), "/s  ",
             human_duration(static_cast<int64_t>(left)), " left");
}

void ProgressBar::show(uint64_t done_bytes) {
  const int64_t now = monotonic_now();
  if (now < next_drawing_) return;
  winsize window{};
  if (sys(SYS_ioctl, log_descriptor(), TIOCGWINSZ, &window) < 0) {
    next_drawing_ = INT64_MAX;  // Not a terminal.
    return;
  }
  next_drawing_ = now + kDrawingInterval;
  visible_ = true;
  String line = progress_line(activity_, done_bytes, total_, now - start_);
  // A line that wraps could not be drawn over.
  if (window.ws_col > 0 && line.size() >= window.ws_col) line.resize(window.ws_col - 1);
  replace_line(line);
}

ProgressBar::~ProgressBar() {
  if (visible_) replace_line("");
}

}  // namespace cr::storage
