// Starts threads and processes without libc, and switches stacks. A task that starts here shares
// the caller's thread pointer, so it must not touch errno or other thread-local data.
#pragma once

#include <sched.h>

#include "ckpt/base/function_ref.h"
#include "ckpt/base/range.h"
#include "ckpt/sys/syscall.h"

extern "C" {
// Runs `entry` in a new task, which exits with the result of `entry`. `tid` is the address for
// CLONE_PARENT_SETTID and CLONE_CHILD_CLEARTID. Returns the new task's id or a negated errno.
long cr_clone(unsigned long flags, uint64_t stack_top, int (*entry)(void*), void* argument,
              void* tid);
// Like cr_clone(), but uses clone3(). `entry` must never return.
long cr_clone3(const void* arguments, size_t size, int (*entry)(void*), void* argument);
void cr_call_on_stack(uint64_t stack_top, void (*entry)(void*), void* argument);
}

namespace cr {

inline void call_on_stack(Range stack, FunctionRef<void()> work) {
  cr_call_on_stack(
      stack.end, [](void* argument) { (*static_cast<FunctionRef<void()>*>(argument))(); }, &work);
}

// Like fork(), but runs no fork handlers. The low byte of `flags` is the child's exit signal.
inline long raw_fork(unsigned long flags) { return sys(SYS_clone, flags, 0, 0, 0, 0); }

}  // namespace cr
