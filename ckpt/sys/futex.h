// Futex operations and a mutex, without libc. They work between threads and, in shared memory,
// between processes.
#pragma once

#include <linux/futex.h>

#include <atomic>
#include <climits>

#include "ckpt/sys/clock.h"

namespace cr {

using FutexWord = std::atomic<uint32_t>;

// Sleeps while `word` holds `value`, but may return early. A negative timeout waits for ever.
inline void futex_wait(const FutexWord& word, uint32_t value, int64_t timeout = -1) {
  const timespec limit = to_timespec(timeout);
  sys(SYS_futex, &word, FUTEX_WAIT, value, timeout < 0 ? nullptr : &limit);
}

inline void futex_wake_all(const FutexWord& word) { sys(SYS_futex, &word, FUTEX_WAKE, INT_MAX); }

// Whether a store to the word at `address` would succeed. The futex call makes the kernel add 0 to
// the word, and it returns EFAULT where a store would raise SIGSEGV or SIGBUS.
inline bool can_store_to(uint64_t address) {
  constexpr uint32_t kAddZero = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0);
  return sys(SYS_futex, address, FUTEX_WAKE_OP | FUTEX_PRIVATE_FLAG, 0, 0, address, kAddZero) >= 0;
}

class Mutex {
 public:
  void lock() {
    uint32_t expected = kFree;
    if (state_.compare_exchange_strong(expected, kHeld)) return;
    while (state_.exchange(kContended) != kFree) futex_wait(state_, kContended);
  }

  void unlock() {
    if (state_.exchange(kFree) == kContended) futex_wake_all(state_);
  }

 private:
  static constexpr uint32_t kFree = 0, kHeld = 1, kContended = 2;
  FutexWord state_{kFree};
};

class [[nodiscard]] LockGuard {
 public:
  explicit LockGuard(Mutex& mutex) : mutex_(mutex) { mutex_.lock(); }
  LockGuard(const LockGuard&) = delete;
  LockGuard& operator=(const LockGuard&) = delete;
  ~LockGuard() { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

}  // namespace cr
