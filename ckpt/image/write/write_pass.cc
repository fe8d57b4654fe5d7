#include "ckpt/image/write/write_pass.h"

#include "ckpt/sys/forced.h"

namespace cr::storage {
namespace {

constexpr uint64_t kBlocksPerTask = 32;
constexpr uint64_t kBatchSize = kBlocksPerTask * kSmallBlockSize;
constexpr size_t kBatchWorkspace = kBatchSize + kLargeBlockSize + kDirectAlignment;

// An image in the page cache speeds up a restart on the same host. But from this size on, filling
// the cache can cost seconds of the scheduler's grace time, and takes much memory from the job.
constexpr uint64_t kBytesNeverCached = 4 * kGiB;

bool wants_direct_io(const PendingImage& image, const WritePass& pass) {
  return image.prefers_direct_io || pass.bytes >= kBytesNeverCached || forced("direct-io");
}

}  // namespace

// What the workers share during the part of a pass that uses one Appender.
struct WorkerBatch::Shared {
  const PendingImage& image;
  Appender& appender;
  Range block_range;
  uint64_t bytes_per_block;
  bool may_end_early;
  // Tasks are taken in order and always finished, so the finished blocks are the first of
  // `block_range`.
  std::atomic<uint64_t> blocks_done{0};
};

WorkerBatch::WorkerBatch(Shared& shared, Worker& worker)
    : shared_(shared), worker_(worker), buffer_(worker.take_memory(kBatchWorkspace).data()) {}

WorkerError WorkerBatch::for_each_block(FunctionRef<WorkerError(uint32_t, size_t)> handle) {
  const auto abandoned = shared_.image.options.abandoned;
  while (!(shared_.may_end_early && shared_.appender.prefers_direct_io())) {
    const auto task = worker_.take_task();
    if (!task) break;
    if (abandoned != nullptr && abandoned()) return {WorkerError::kAbandoned};
    const uint64_t first = shared_.block_range.start + *task * kBlocksPerTask;
    const uint64_t end = std::min(first + kBlocksPerTask, shared_.block_range.end);
    for (uint64_t index = first; index < end; index++) {
      if (const WorkerError error = handle(index, end - index)) return error;
    }
    // Writing at the end of a task keeps its blocks together in the file, so that they can be read
    // with few calls.
    if (const WorkerError error = batch_size_ >= kBatchSize / 4 ? write_batch() : WorkerError{})
      return error;
    shared_.blocks_done += end - first;
    worker_.count_progress(shared_.bytes_per_block * (end - first));
  }
  return write_batch();
}

WorkerError WorkerBatch::add(Block& block) {
  blocks_[block_count_++] = &block;
  batch_size_ += block.stored_size;
  return batch_size_ >= kBatchSize || block_count_ == kMaxInBatch ? write_batch() : WorkerError{};
}

Effort WorkerBatch::effort() const { return shared_.appender.effort(); }

WorkerError WorkerBatch::write_batch() {
  if (block_count_ == 0) return {};
  uint64_t position = 0;
  if (const WorkerError error = shared_.appender.append({buffer_, batch_size_}, position))
    return error;
  for (Block* block : std::span(blocks_, block_count_)) {
    block->position = position;
    position += block->stored_size;
  }
  block_count_ = batch_size_ = 0;
  return {};
}

Status run_write_pass(PendingImage& image, ImageFile& file, const WritePass& pass,
                      FunctionRef<WorkerError(Worker&, WorkerBatch&)> work) {
  Fd direct = image.keeps_in_cache ? Fd() : open_for_direct_writing(file.fd(), pass.bytes);
  for (Range block_range = pass.block_range; !block_range.empty();) {
    const bool writes_directly = direct.valid() && wants_direct_io(image, pass);
    const uint64_t bytes_per_block = pass.bytes / pass.block_range.size();
    const Workload load{"saving",
                        file.path(),
                        round_up(block_range.size(), kBlocksPerTask) / kBlocksPerTask,
                        bytes_per_block * block_range.size(),
                        kBatchWorkspace + pass.memory_per_worker,
                        writes_directly || pass.reads_directly
                            ? kThreadsForDirectIo
                            : CachedAppender::waiting_threads(file.fd(), pass.bytes)};
    Appender appender(file.fd(), writes_directly ? std::exchange(direct, {}) : Fd(), file.end(),
                      worker_count(load));
    WorkerBatch::Shared shared{image, appender, block_range, bytes_per_block, direct.valid()};
    CR_TRY(run_workers(load, [&](Worker& worker) {
      WorkerBatch batch(shared, worker);
      return work(worker, batch);
    }));
    CR_TRY(to_status(appender.finish(), file.path()));
    image.prefers_direct_io |= appender.prefers_direct_io();
    block_range.start += shared.blocks_done;
  }
  return {};
}

}  // namespace cr::storage
