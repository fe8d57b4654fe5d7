// Tells the user what a restart has done to the job's files, in a bounded number of lines.
#pragma once

#include "ckpt/sys/result.h"

namespace cr {

class ChangeReport {
 public:
  // A change that has displaced data is reported at every log level.
  void displaced(const String& message);
  void restored(const String& message);
  // Warns that a file stays as it was found, unless there has been a warning about `path`.
  void left(const String& path, const String& message);
  // Accounts for the changes that had no line of their own.
  void summarize(Text displaced_directory) const;

 private:
  size_t displaced_ = 0;
  size_t restored_ = 0;
  Vector<String> left_;  // In order.
};

}  // namespace cr
