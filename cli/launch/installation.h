// The installed tree, which the command finds from its own path.
#pragma once

#include "ckpt/sys/result.h"

namespace cr {

// `relative` is such as "lib/libckpt.so". Refuses a file that is not there.
Result<String> installed_file(Text relative);

// A path to libckpt.so that LD_PRELOAD can hold.
Result<String> preloadable_runtime();

}  // namespace cr
