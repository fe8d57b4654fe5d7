// The image that the program has named. This library runs as the program's own code, so it uses
// libc freely, and of the runtime only what that exports.
#pragma once

#include <climits>

namespace cr {

struct CondorImage {
  char path[PATH_MAX] = {};  // Absolute. Empty for the job's own.
  int stream = -1;           // A descriptor that has no name.
};

extern CondorImage condor_image;

}  // namespace cr
