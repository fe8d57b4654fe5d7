// The saver shares the leader's memory, and with it every global variable. Some state must be
// separate all the same: the saver has its own descriptors, and may be killed while it allocates.
// A ProcessLocal holds one value for the process that owns the memory, and one for its helpers.
#pragma once

#include "ckpt/base/range.h"
#include "ckpt/sys/syscall.h"

// Marks a variable that every process of a job writes to, so that it shares a page with the other
// small variables. The linker sorts variables by alignment, and the compiler would give this one
// the alignment of the large tables, most of whose pages are never written.
#define CR_OFTEN_WRITTEN alignas(8)

namespace cr {

// The leader's process id while the leader has a saver. At other times this is 0 and there are no
// helpers, which spares a getpid() at each use.
inline int memory_owner = 0;
// The saver's own stack. Code that runs there needs no getpid() either.
inline Range helper_stack;

template <class T>
struct ProcessLocal {
  T of_owner;
  T of_helper;

  T& get() {
    if (memory_owner == 0) return of_owner;
    if (helper_stack.contains(address_of(__builtin_frame_address(0)))) return of_helper;
    return memory_owner == own_pid() ? of_owner : of_helper;
  }
};

}  // namespace cr
