// The threads of a process get their old ids long before its memory is ready. Until then they are
// parked on temporary stacks in the restorer's memory.
#pragma once

#include "ckpt/state/snapshot/snapshot.h"
#include "ckpt/sys/pages.h"

namespace cr {

inline constexpr unsigned long kThreadFlags =
    CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;

// Where a new thread begins.
struct ThreadStart {
  unsigned long flags;
  uint64_t stack_top;
  int (*entry)(void*);
  void* argument;
  void* id_word;  // For CLONE_PARENT_SETTID and CLONE_CHILD_CLEARTID.
};

class ParkedThreads {
 public:
  // Call this before the process's first start().
  Status reserve(const Process& process);

  // `clone` starts a thread, and this returns its result. A thread that has not got `id` has ended
  // by then.
  long start(int id, FunctionRef<long(const ThreadStart&)> clone);

  // Has the thread call `prepare`, while the caller waits, and then leave for `destination`.
  void release(int id, FunctionRef<void()> prepare, const ThreadStart& destination) const;

 private:
  struct Slot;
  static int wait_in_slot(void* slot);
  Slot& slot_of(int id) const;

  Vector<int> ids_;  // Sorted.
  Pages stacks_;
};

}  // namespace cr
