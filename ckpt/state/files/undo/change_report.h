// Tells the user what a restart has done to the job's files, in a bounded number of lines.
#pragma once

#include <algorithm>

#include "ckpt/base/result.h"

namespace cr {

class ChangeReport {
 public:
  // Reports a change that moved data to the displaced directory. Shown at every log level.
  void displaced(const String& message);
  // Reports a change that displaced no data. Not shown with --log quiet.
  void restored(const String& message);
  // Warns that a file was left as it was found. Warns only once for each path.
  void left(const String& path, const String& message);
  bool has_left(const String& path) const { return std::ranges::binary_search(left_, path); }
  // Reports how many changes were not listed because of the limit on lines.
  void summarize(Text displaced_directory) const;

 private:
  size_t displaced_ = 0;
  size_t restored_ = 0;
  Vector<String> left_;  // Sorted.
};

}  // namespace cr
