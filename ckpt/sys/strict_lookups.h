// Most callers of status_of() take any failure to mean that the file is missing. Where files are
// taken back in time, a passing fault of the file system would then leave a file wrong for good.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// While an object of this class exists, such a fault ends the process. That loses nothing, since a
// restart may be killed at any moment.
class StrictLookups {
 public:
  StrictLookups();
  ~StrictLookups();
  StrictLookups(const StrictLookups&) = delete;
  StrictLookups& operator=(const StrictLookups&) = delete;

  // Called for each path that could not be examined. `result` is the negated errno.
  static void note_failure(long result, Text path);

 private:
  bool was_strict_;
};

}  // namespace cr
