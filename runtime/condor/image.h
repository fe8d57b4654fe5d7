// The image that a program has named through Condor's init_image_with_*() functions. The Condor
// library runs as part of the program, so it may use all of libc, but only the exported functions
// of the runtime.
#pragma once

#include <climits>

namespace cr {

struct CondorImage {
  char path[PATH_MAX] = {};  // Absolute. Empty means the job's configured image.
  int stream = -1;           // A descriptor to read the image from, if it has no path.
};

extern CondorImage condor_image;

}  // namespace cr
