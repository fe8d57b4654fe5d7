// The number and arguments of a system call, in a form that wrappers can inspect and pass on.
#pragma once

#include "ckpt/sys/syscall.h"

namespace cr {

struct SystemCall {
  int number;
  long arguments[6];

  // Returns the kernel's result.
  long make() const {
    return sys(number, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4],
               arguments[5]);
  }

  int integer(int index) const { return static_cast<int>(arguments[index]); }

  template <class T>
  T* pointer(int index) const {
    return pointer_to<T>(arguments[index]);
  }
};

// x86-64 has older calls, such as open(), that later architectures lack. Returns the equivalent
// newer call, such as openat(), or else `call` itself. For utime() and its like, only the arguments
// that name the file are filled in.
SystemCall modern_form_of(const SystemCall& call);

// Whether the kernel's result is a negated errno, and not an address or a count.
constexpr bool is_error(long result) { return result < 0 && result >= -4095; }

}  // namespace cr
