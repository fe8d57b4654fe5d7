// The calls that change files, when the job makes them through syscall(). libuv and Rust's library
// do that for the newer ones.
#pragma once

#include <optional>

#include "runtime/wrappers/system_call.h"

namespace cr {

// Returns the kernel's result, or nothing if the call is not one of these.
std::optional<long> make_file_call(const SystemCall& call);

// x86-64 has older calls, such as open(), that later processors lack. This gives the one that does
// the same relative to a directory, or else `call` itself.
SystemCall modern_form_of(const SystemCall& call);

}  // namespace cr
