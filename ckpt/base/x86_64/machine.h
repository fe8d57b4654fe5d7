// The constants and the system call instruction of x86-64. The loader includes this header, so it
// must stay freestanding.
#pragma once

#include <cstdint>

namespace cr {

inline constexpr uint64_t kPageSize = 4096;
inline constexpr uint64_t kHugePageSize = 2 << 20;
// The kernel hands out higher addresses only to programs that ask for them.
inline constexpr uint64_t kUserSpaceEnd = 0x7ffffffff000;
inline constexpr uint16_t kElfMachine = 62;  // EM_X86_64

[[gnu::always_inline]] inline long raw_syscall(long number, long a = 0, long b = 0, long c = 0,
                                               long d = 0, long e = 0, long f = 0) {
  register long r10 asm("r10") = d;
  register long r8 asm("r8") = e;
  register long r9 asm("r9") = f;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
}

}  // namespace cr
