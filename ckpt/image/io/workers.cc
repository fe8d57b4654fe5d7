#include "ckpt/image/io/workers.h"

#include <algorithm>
#include <bit>

#include "ckpt/image/format/index.h"
#include "ckpt/image/io/progress.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/pages.h"
#include "ckpt/sys/raw_thread.h"

namespace cr::storage {

struct Worker::Shared {
  size_t tasks;
  FunctionRef<WorkerError(Worker&)> work;
  ProgressBar progress;
  std::atomic<size_t> next_task{0};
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
constexpr uint64_t kStackSize = 128 * kKiB;
constexpr size_t kMaxWorkers = 64;

uint64_t size_of_memory(const Workload& load) {
  return std::max(load.memory_per_worker, load.transfers_directly ? kHugePageSize : 0);
}

// One worker's stack and buffers.
class WorkerMemory {
 public:
  Status map(const Workload& load) {
    const uint64_t alignment = load.transfers_directly ? kHugePageSize : kPageSize;
    CR_ASSIGN(pages_, Pages::map(kStackSize + alignment + size_of_memory(load)));
    sys(SYS_mprotect, pages_.data(), kPageSize, PROT_NONE);
    buffers_ = {pointer_to(round_up(stack_top(), alignment)), load.memory_per_worker};
    if (load.transfers_directly) sys(SYS_madvise, buffers_.data(), kHugePageSize, MADV_HUGEPAGE);
    return {};
  }

  uint64_t stack_top() const { return pages_.range().start + kStackSize; }
  std::span<uint8_t> buffers() const { return buffers_; }

 private:
  Pages pages_;
  std::span<uint8_t> buffers_;
};

class WorkerThread {
 public:
  // Returns false if the memory or the thread cannot be had.
  bool start(Worker::Shared& shared, const Workload& load) {
    shared_ = &shared;
    return !forced("no-worker-threads") && memory_.map(load).ok() &&
           thread_.start(enter, this, memory_.stack_top(), DescriptorTable::kShared).ok();
  }

 private:
  static int enter(void* argument) {
    const auto* self = static_cast<WorkerThread*>(argument);
    self->shared_->run(self->memory_.buffers(), false);
    return 0;
  }

  Worker::Shared* shared_ = nullptr;
  WorkerMemory memory_;
  RawThread thread_;
};

}  // namespace

unsigned allowed_cpu_count() {
  uint64_t mask[128] = {};
  if (sys(SYS_sched_getaffinity, 0, sizeof mask, mask) < 0) return 1;
  unsigned count = 0;
  for (uint64_t word : mask) count += std::popcount(word);
  return count;
}

static bool are_threads_allowed = true;

void allow_worker_threads(bool allowed) { are_threads_allowed = allowed; }

unsigned worker_count(const Workload& load) {
  const size_t useful = std::min(load.bytes / kMinBytesPerThread, load.tasks);
  if (useful < 2 || !are_threads_allowed) return 1;
  const size_t busy = allowed_cpu_count() + load.waiting_threads;
  const size_t affordable =
      std::max<size_t>(load.most_memory / (size_of_memory(load) + kStackSize), 1);
  return std::min({useful, busy, kMaxWorkers, affordable});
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
    case WorkerError::kImageExceedsMemory:
      return failure("the image ", quote(path),
                     " is on a file system in memory, and would take the job over its memory "
                     "limit; put it on a disk with --image");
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
  shared_.progress.count(bytes);
  if (shows_progress_) shared_.progress.draw();
}

Status run_workers(const Workload& load, FunctionRef<WorkerError(Worker&)> work) {
  if (load.tasks == 0) return {};
  WorkerMemory memory;
  CR_TRY(memory.map(load));
  Worker::Shared shared{load.tasks, work, {load.activity, load.bytes}};
  {
    WorkerThread threads[kMaxWorkers - 1];
    const size_t count = worker_count(load);
    for (size_t i = 0; i + 1 < count; i++) {
      if (!threads[i].start(shared, load)) break;
    }
    shared.run(memory.buffers(), true);
  }
  return to_status(shared.first_error, load.path);
}

}  // namespace cr::storage
