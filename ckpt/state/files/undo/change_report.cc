#include "ckpt/state/files/undo/change_report.h"

#include <algorithm>

#include "ckpt/sys/log.h"

namespace cr {

constexpr size_t kMaxLines = 20;  // For each of the three types of message.

void ChangeReport::displaced(const String& message) {
  if (++displaced_ <= kMaxLines) write_log_line("", message);
}

void ChangeReport::restored(const String& message) {
  if (++restored_ <= kMaxLines) log_info(message);
}

void ChangeReport::left(const String& path, const String& message) {
  const auto place = std::ranges::lower_bound(left_, path);
  if (place != left_.end() && *place == path) return;
  left_.insert(place, path);
  if (left_.size() <= kMaxLines) log_warning(message);
}

void ChangeReport::summarize(Text displaced_directory) const {
  if (restored_ > kMaxLines) log_info(restored_ - kMaxLines, " more files went back in time");
  if (displaced_ > kMaxLines) {
    write_log_line("", cat(displaced_ - kMaxLines, " more files went back in time; what they held ",
                           "is in ", quote(displaced_directory)));
  }
  if (left_.size() > kMaxLines)
    log_warning(left_.size() - kMaxLines, " more files that others have changed stay as they are");
}

}  // namespace cr
