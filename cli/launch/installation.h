// Finds the installed libraries and headers, relative to the path of the ckpt command.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// The full path of an installed file such as "lib/libckpt.so". Fails if the file cannot be read.
Result<String> installed_file(Text relative);

// A path to libckpt.so that LD_PRELOAD can hold.
Result<String> preloadable_runtime();

}  // namespace cr
