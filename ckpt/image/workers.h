// Spreads numbered tasks over raw threads. They have no TLS of their own and must not allocate, so
// they report a Fault, which the caller puts into words.
#pragma once

#include <atomic>

#include "ckpt/sys/file.h"
#include "ckpt/sys/function_ref.h"

namespace cr::storage {

struct [[nodiscard]] WorkerError {
  enum Kind : uint8_t {
    kNone,
    kAbandoned,
    kSourceUnreadable,
    kImageUnreadable,
    kImageUnwritable,
    kTruncated,
    kDamaged,
  };

  Kind kind = kNone;
  long result = 0;        // Of the system call that failed.
  uint64_t position = 0;  // In the source or the image.

  explicit operator bool() const { return kind != kNone; }
};

inline WorkerError damage_at(uint64_t position) { return {WorkerError::kDamaged, 0, position}; }

// Converts the result of a write to the image, which is 0 or a negated errno.
inline WorkerError write_error_of(long result) {
  return result == 0 ? WorkerError{} : WorkerError{WorkerError::kImageUnwritable, result};
}

// `path` is the image's.
Status to_status(WorkerError error, Text path);

unsigned allowed_cpu_count();

struct Workload {
  Text activity;  // For the progress bar.
  Text path;
  size_t tasks = 0;
  uint64_t bytes = 0;
  size_t memory_per_worker = 0;
  unsigned waiting_threads = 0;  // So many wait for the disk, and need no CPU.
};

unsigned worker_count(const Workload& load);

class Worker {
 public:
  struct Shared;

  Worker(Shared& shared, std::span<uint8_t> memory, bool shows_progress)
      : shared_(shared), memory_(memory), shows_progress_(shows_progress) {}

  // What is left of its memory.
  std::span<uint8_t> memory() const { return memory_; }
  std::span<uint8_t> take_memory(size_t size) {
    return std::exchange(memory_, memory_.subspan(size)).first(size);
  }
  // The next task, unless none is left or a worker has failed.
  std::optional<size_t> take_task();
  void count_progress(uint64_t bytes);

 private:
  Shared& shared_;
  std::span<uint8_t> memory_;
  bool shows_progress_;
};

// Calls `work` once in each of as many threads as pay, the caller's among them. The others have
// left the process by the time this returns.
Status run_workers(const Workload& load, FunctionRef<WorkerError(Worker&)> work);

}  // namespace cr::storage
