// Records the calls that change files when the job makes them through syscall(), as libuv and
// Rust's standard library do for the newer calls.
#pragma once

#include <optional>

#include "ckpt/sys/system_call.h"

namespace cr {

// Records and makes the call, and returns the kernel's result. If the call does not concern the
// journal, returns nothing without making it.
std::optional<long> make_file_call(const SystemCall& call);

}  // namespace cr
