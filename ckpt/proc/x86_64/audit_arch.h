// The architecture number by which seccomp filters identify the system calls of x86-64.
#pragma once

#include <linux/audit.h>

#include <cstdint>

namespace cr {

inline constexpr uint32_t kAuditArchitecture = AUDIT_ARCH_X86_64;

}  // namespace cr
