#include "ckpt/image/io/workers.h"

#include <algorithm>
#include <bit>

#include "ckpt/image/format/index.h"
#include "ckpt/image/io/progress.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/futex.h"
#include "ckpt/sys/pages.h"
#include "ckpt/sys/signals.h"
#include "ckpt/sys/task.h"

namespace cr::storage {

struct Worker::Shared {
  size_t tasks;
  FunctionRef<WorkerError(Worker&)> work;
  ProgressBar progress;
  std::atomic<size_t> next_task{0};
  std::atomic<uint64_t> done_bytes{0};
  std::atomic<bool> failed{false};
  WorkerError first_error;

  void run(std::span<uint8_t> memory, bool shows_progress) {
    Worker worker(*this, memory, shows_progress);
    const WorkerError error = work(worker);
    if (error && !failed.exchange(true)) first_error = error;
  }
};

namespace {

constexpr uint64_t kMinBytesPerThread = 4 * kMiB;
constexpr uint64_t kMemoryForAllWorkers = 32 * kMiB;
constexpr uint64_t kStackSize = 128 * kKiB;
constexpr size_t kMaxWorkers = 64;

class Thread {
 public:
  // Returns false if the memory or the thread cannot be had.
  bool start(Worker::Shared& shared, size_t memory_size) {
    constexpr unsigned long kFlags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND |
                                     CLONE_THREAD | CLONE_SYSVSEM | CLONE_PARENT_SETTID |
                                     CLONE_CHILD_CLEARTID;
    shared_ = &shared;
    memory_ = Pages::map(kStackSize + memory_size).value_or({});
    if (memory_.size() == 0 || forced("no-worker-threads")) return false;
    sys(SYS_mprotect, memory_.data(), kPageSize, PROT_NONE);
    const SignalsBlocked inherited_by_the_thread;
    tid_ = cr_clone(kFlags, memory_.range().start + kStackSize, enter, this, &running_);
    return tid_ > 0;
  }

  ~Thread() {
    if (tid_ <= 0) return;
    while (const uint32_t tid = running_.load()) futex_wait(running_, tid);
    // The kernel clears the tid word early in the thread's exit, when unshare() would still count
    // the thread. So wait until its id is gone too.
    while (sys(SYS_tgkill, own_pid(), tid_, 0) == 0) sleep_for(10 * kMicrosecond);
    // The thread loses its id and leaves the thread group in one critical section of the kernel's
    // signal lock. rt_sigpending takes that lock, and so returns only when both have happened.
    SignalSet pending = 0;
    sys(SYS_rt_sigpending, &pending, sizeof pending);
  }

 private:
  static int enter(void* argument) {
    const auto* self = static_cast<Thread*>(argument);
    self->shared_->run(self->memory_.bytes().subspan(kStackSize), false);
    return 0;
  }

  Worker::Shared* shared_ = nullptr;
  Pages memory_;
  FutexWord running_{0};
  long tid_ = 0;
};

}  // namespace

unsigned allowed_cpu_count() {
  uint64_t mask[128] = {};
  if (sys(SYS_sched_getaffinity, 0, sizeof mask, mask) < 0) return 1;
  unsigned count = 0;
  for (uint64_t word : mask) count += std::popcount(word);
  return count;
}

unsigned worker_count(const Workload& load) {
  const size_t useful = std::min(load.bytes / kMinBytesPerThread, load.tasks);
  if (useful < 2) return 1;
  const size_t busy = allowed_cpu_count() + load.waiting_threads;
  return std::min(
      {useful, busy, kMaxWorkers, kMemoryForAllWorkers / (load.memory_per_worker + kStackSize)});
}

Status to_status(WorkerError error, Text path) {
  switch (error.kind) {
    case WorkerError::kNone:
      return {};
    case WorkerError::kAbandoned:
      return failure("the save to ", quote(path), " was given up");
    case WorkerError::kSourceUnreadable:
      if (error.result == -ENODATA) {
        return failure("a file or process of the job shrank or ended while it was being saved");
      }
      return system_failure(error.result, "cannot read the job's data at 0x", Hex{error.position});
    case WorkerError::kImageUnreadable:
      return system_failure(error.result, "cannot read the image ", quote(path));
    case WorkerError::kImageUnwritable:
      return system_failure(error.result, "cannot write the image ", quote(path));
    case WorkerError::kTruncated:
      return truncated_image(path, "it shrank while it was being read");
    case WorkerError::kDamaged:
      break;
  }
  return damaged_image(path, cat("the block at byte ", error.position, " fails its checksum"));
}

std::optional<size_t> Worker::take_task() {
  const size_t task = shared_.next_task++;
  if (task >= shared_.tasks || shared_.failed) return std::nullopt;
  return task;
}

void Worker::count_progress(uint64_t bytes) {
  const uint64_t done = shared_.done_bytes += bytes;
  if (shows_progress_) shared_.progress.show(done);
}

Status run_workers(const Workload& load, FunctionRef<WorkerError(Worker&)> work) {
  if (load.tasks == 0) return {};
  CR_ASSIGN(const Pages memory, Pages::map(load.memory_per_worker));
  Worker::Shared shared{load.tasks, work, {load.activity, load.bytes}};
  {
    Thread threads[kMaxWorkers - 1];
    const size_t count = worker_count(load);
    for (size_t i = 0; i + 1 < count; i++) {
      if (!threads[i].start(shared, load.memory_per_worker)) break;
    }
    shared.run(memory.bytes(), true);
  }
  return to_status(shared.first_error, load.path);
}

}  // namespace cr::storage
