// Predicts what a seccomp filter does to a system call.
#pragma once

#include <linux/filter.h>

#include <span>

namespace cr {

// Whether the filter kills or traps the call whatever its arguments are. Follows only the
// instructions that compare the call's number and the architecture, and says no if it meets others.
bool is_fatal_under(std::span<const sock_filter> program, int call);

}  // namespace cr
