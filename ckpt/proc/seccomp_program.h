// Predicts what a seccomp filter does to a system call.
#pragma once

#include <linux/filter.h>

#include <span>

namespace cr {

// Whether the filter kills or traps the system call, whatever its arguments are. Only instructions
// that compare the call's number or the architecture are interpreted. On any other instruction the
// result is false.
bool seccomp_filter_kills(std::span<const sock_filter> program, int call);
// Likewise, whether the filter is sure to let the call through.
bool seccomp_filter_allows(std::span<const sock_filter> program, int call);

}  // namespace cr
