#include "ckpt/image/write/write_pass.h"

#include "ckpt/image/write/write_rate.h"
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
  return !image.keeps_in_cache &&
         (std::min(pass.bytes, image.distinct_bytes) >= kBytesNeverCached || forced("direct-io"));
}

}  // namespace

// What the workers share during a pass.
struct WorkerBatch::Shared {
  const PendingImage& image;
  Appender& appender;
  Range block_range;
  uint64_t bytes_per_block;
  WriteRate rate;
  std::atomic<uint64_t> bytes_written{0};
};

WorkerBatch::WorkerBatch(Shared& shared, Worker& worker)
    : shared_(shared), worker_(worker), buffer_(worker.take_memory(kBatchWorkspace).data()) {}

WorkerError WorkerBatch::for_each_block(FunctionRef<WorkerError(uint32_t, size_t)> handle) {
  const auto abandoned = shared_.image.options.abandoned;
  while (const auto task = worker_.take_task()) {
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
    worker_.count_progress(shared_.bytes_per_block * (end - first));
  }
  return write_batch();
}

WorkerError WorkerBatch::add(Block& block) {
  blocks_[block_count_++] = &block;
  batch_size_ += block.stored_size;
  // The part of the buffer that is never used takes no pages.
  const size_t full = shared_.image.is_memory_short() ? kBatchSize / 4 : kBatchSize;
  return batch_size_ >= full || block_count_ == kMaxInBatch ? write_batch() : WorkerError{};
}

bool WorkerBatch::disk_outruns_zstd() const {
  return shared_.rate.outruns_zstd(shared_.bytes_written, monotonic_now());
}

WorkerError WorkerBatch::write_batch() {
  if (block_count_ == 0) return {};
  if ((shared_.bytes_written += batch_size_) > shared_.image.room_in_memory)
    return {WorkerError::kImageExceedsMemory};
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
  if (pass.block_range.empty()) return {};
  Fd direct = wants_direct_io(image, pass) ? open_for_direct_writing(file.fd(), pass.bytes) : Fd();
  const Workload load{
      .activity = "saving",
      .path = file.path(),
      .tasks = round_up(pass.block_range.size(), kBlocksPerTask) / kBlocksPerTask,
      .bytes = pass.bytes,
      .memory_per_worker = kBatchWorkspace + pass.memory_per_worker,
      .waiting_threads = direct.valid() || pass.reads_directly
                             ? kThreadsWaitingForDisk
                             : CachedAppender::waiting_threads(file.fd(), pass.bytes),
      .most_memory = image.most_memory / 2,
      .transfers_directly = direct.valid()};
  Appender appender(file.fd(), std::move(direct), file.end(), image.most_memory / 2);
  WorkerBatch::Shared shared{image, appender, pass.block_range,
                             pass.bytes / pass.block_range.size(),
                             WriteRate::start(file.fd(), pass.bytes)};
  CR_TRY(run_workers(load, [&](Worker& worker) {
    WorkerBatch batch(shared, worker);
    return work(worker, batch);
  }));
  image.room_in_memory -= shared.bytes_written;
  return to_status(appender.finish(), file.path());
}

}  // namespace cr::storage
