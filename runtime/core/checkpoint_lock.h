// Only one thread of a process at a time may take part in a checkpoint or use the arena: the thread
// that holds this lock. All signals must be blocked while it is held.
#pragma once

#include <atomic>

#include "runtime/core/job.h"

namespace cr {

// The id of the thread that holds the lock, or 0.
extern std::atomic<int> checkpoint_lock_holder;

inline bool try_lock_checkpoints() {
  int nobody = 0;
  return checkpoint_lock_holder.compare_exchange_strong(nobody, own_tid());
}

inline void unlock_checkpoints() { checkpoint_lock_holder = 0; }
inline bool holds_checkpoint_lock() { return checkpoint_lock_holder == own_tid(); }
inline bool is_checkpoint_lock_held() { return checkpoint_lock_holder != 0; }

}  // namespace cr
