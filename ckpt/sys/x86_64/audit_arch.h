// How seccomp filters know this processor's system calls.
#pragma once

#include <linux/audit.h>

#include <cstdint>

namespace cr {

inline constexpr uint32_t kAuditArchitecture = AUDIT_ARCH_X86_64;

}  // namespace cr
