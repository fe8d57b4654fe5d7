#include "ckpt/image/io/progress.h"

#include <sys/ioctl.h>

#include <algorithm>
#include <new>

#include "ckpt/sys/file.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/log.h"

namespace cr::storage {
namespace {

constexpr int64_t kDrawingInterval = 200 * kMillisecond;

Progress* shared = nullptr;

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

Progress::Progress(Text its_activity, uint64_t total_bytes)
    : activity(its_activity),
      total(total_bytes),
      next_drawing(start + (forced("early-progress") ? 0 : kSecond)) {}

ProgressBar::ProgressBar(Text activity, uint64_t total_bytes)
    : own_(activity, total_bytes), progress_(shared != nullptr ? *shared : own_) {}

void ProgressBar::draw() {
  const int64_t now = monotonic_now();
  if (now < progress_.next_drawing) return;
  winsize window{};
  if (sys(SYS_ioctl, log_descriptor(), TIOCGWINSZ, &window) < 0) {
    progress_.next_drawing = INT64_MAX;  // Not a terminal.
    return;
  }
  progress_.next_drawing = now + kDrawingInterval;
  progress_.is_visible = true;
  String line =
      progress_line(progress_.activity, progress_.done, progress_.total, now - progress_.start);
  // A line that wraps could not be drawn over.
  if (window.ws_col > 0 && line.size() >= window.ws_col) line.resize(window.ws_col - 1);
  replace_line(line);
}

ProgressBar::~ProgressBar() {
  if (own_.is_visible) replace_line("");
}

SharedProgress::SharedProgress(Text activity, uint64_t total_bytes)
    : memory_(Pages::map(sizeof(Progress), MAP_SHARED).value_or({})) {
  if (memory_.size() != 0) shared = new (memory_.data()) Progress(activity, total_bytes);
}

SharedProgress::~SharedProgress() {
  erase();
  shared = nullptr;
}

void SharedProgress::erase() {
  if (shared != nullptr && shared->is_visible.exchange(false)) replace_line("");
}

}  // namespace cr::storage
