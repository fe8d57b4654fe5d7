// Runs numbered tasks on worker threads. The threads are made with a raw clone(), so they have no
// TLS of their own and must not allocate. They report failure as a WorkerError, which the caller
// turns into a message.
#pragma once

#include <atomic>

#include "ckpt/base/function_ref.h"
#include "ckpt/base/range.h"
#include "ckpt/sys/file.h"

namespace cr::storage {

struct [[nodiscard]] WorkerError {
  enum Kind : uint8_t {
    kNone,
    kAbandoned,         // WriterOptions::abandoned has returned true.
    kSourceUnreadable,  // The job's memory or file could not be read.
    kImageUnreadable,
    kImageUnwritable,
    kImageExceedsMemory,  // The image is on a tmpfs, and would exceed the memory limit.
    kTruncated,           // The image file ends too early.
    kDamaged,             // A block fails its checksum, or cannot be decoded.
  };

  Kind kind = kNone;
  long result = 0;        // The negated errno of the system call that failed.
  uint64_t position = 0;  // An offset in the source or in the image.

  explicit operator bool() const { return kind != kNone; }
};

inline WorkerError damage_at(uint64_t position) { return {WorkerError::kDamaged, 0, position}; }

// Converts the result of a write to the image, which is 0 or a negated errno.
inline WorkerError write_error_of(long result) {
  return result == 0 ? WorkerError{} : WorkerError{WorkerError::kImageUnwritable, result};
}

// Turns a worker's error into a Status with a message. `path` is the image's path.
Status to_status(WorkerError error, Text path);

unsigned allowed_cpu_count();

struct Workload {
  Text activity;  // For the progress bar.
  Text path;      // The image's path, for error messages.
  size_t tasks = 0;
  uint64_t bytes = 0;  // The size of all tasks together. Little work gets few threads.
  size_t memory_per_worker = 0;
  // Threads to start beyond one for each CPU, because so many will be blocked on the disk.
  unsigned waiting_threads = 0;
  // The bytes that all workers together may take for buffers and stacks. One worker runs in any
  // case.
  uint64_t most_memory = 32 * kMiB;
  // Whether the workers use direct I/O. Each worker's memory then begins with a huge page, because
  // a direct transfer from small pages is split into hundreds of segments, which can make it three
  // times slower.
  bool transfers_directly = false;
};

unsigned worker_count(const Workload& load);
// While this is off, the calling thread does all the work. Forks inherit the setting.
void allow_worker_threads(bool allowed);

class Worker {
 public:
  struct Shared;

  Worker(Shared& shared, std::span<uint8_t> memory, bool shows_progress)
      : shared_(shared), memory_(memory), shows_progress_(shows_progress) {}

  // The part of this worker's private memory that take_memory() has not handed out.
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

// Calls `work` once in each of worker_count() threads, one of which is the calling thread. Fewer
// threads do the work if some cannot be started, and `work` is not called if there are no tasks.
// The other threads have left the process by the time this returns.
Status run_workers(const Workload& load, FunctionRef<WorkerError(Worker&)> work);

}  // namespace cr::storage
