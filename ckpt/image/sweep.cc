#include "ckpt/image/sweep.h"

#include "ckpt/sys/forced.h"

namespace cr::storage {
namespace {

constexpr uint64_t kBlocksPerTask = 32;
constexpr uint64_t kBatchSize = kBlocksPerTask * kSmallBlockSize;
constexpr size_t kBatchWorkspace = kBatchSize + kLargeBlockSize + kDirectAlignment;

// The cache serves a restart on the same node. From this size on, it can cost seconds of the
// scheduler's grace, and takes much memory from the job.
constexpr uint64_t kBytesNeverCached = 4 * kGiB;

bool shuns_cache(const Draft& draft, const Sweep& sweep) {
  return draft.cache_is_outrun || sweep.bytes >= kBytesNeverCached || forced("direct-io");
}

}  // namespace

// The part of a sweep that has one appender.
struct Lane::Leg {
  const Draft& draft;
  Appender& appender;
  Range places;
  uint64_t bytes_per_place;
  bool may_end_early;
  // Tasks are taken in order and always finished, so these are the first ones.
  std::atomic<uint64_t> places_done{0};
};

Lane::Lane(Leg& leg, Worker& worker)
    : leg_(leg), worker_(worker), batch_(worker.take_memory(kBatchWorkspace).data()) {}

Fault Lane::work_through(FunctionRef<Fault(uint32_t, size_t)> handle) {
  const auto abandoned = leg_.draft.options.abandoned;
  while (!(leg_.may_end_early && leg_.appender.cache_is_outrun())) {
    const auto task = worker_.take_task();
    if (!task) break;
    if (abandoned != nullptr && abandoned()) return {Fault::kAbandoned};
    const uint64_t first = leg_.places.start + *task * kBlocksPerTask;
    const uint64_t end = std::min(first + kBlocksPerTask, leg_.places.end);
    for (uint64_t place = first; place < end; place++) {
      if (const Fault fault = handle(place, end - place)) return fault;
    }
    // Keeps the blocks of a task together in the file, so that they are read with few calls.
    if (const Fault fault = batch_size_ >= kBatchSize / 4 ? write_batch() : Fault{}) return fault;
    leg_.places_done += end - first;
    worker_.count_progress(leg_.bytes_per_place * (end - first));
  }
  return write_batch();
}

Fault Lane::add(Block& block) {
  blocks_[block_count_++] = &block;
  batch_size_ += block.stored_size;
  return batch_size_ >= kBatchSize || block_count_ == kMostInBatch ? write_batch() : Fault{};
}

Effort Lane::effort() const { return leg_.appender.effort(); }

Fault Lane::write_batch() {
  if (block_count_ == 0) return {};
  uint64_t position = 0;
  if (const Fault fault = leg_.appender.append({batch_, batch_size_}, position)) return fault;
  for (Block* block : std::span(blocks_, block_count_)) {
    block->position = position;
    position += block->stored_size;
  }
  block_count_ = batch_size_ = 0;
  return {};
}

Status run_sweep(Draft& draft, ImageFile& file, const Sweep& sweep,
                 FunctionRef<Fault(Worker&, Lane&)> work) {
  Fd direct = draft.keeps_in_cache ? Fd() : open_for_direct_writing(file.fd(), sweep.bytes);
  for (Range places = sweep.places; !places.empty();) {
    const bool writes_directly = direct.valid() && shuns_cache(draft, sweep);
    const uint64_t bytes_per_place = sweep.bytes / sweep.places.size();
    const Workload load{"saving",
                        file.path(),
                        round_up(places.size(), kBlocksPerTask) / kBlocksPerTask,
                        bytes_per_place * places.size(),
                        kBatchWorkspace + sweep.memory_per_worker,
                        writes_directly || sweep.reads_directly
                            ? kThreadsForDirectIo
                            : CachedAppender::waiting_threads(file.fd(), sweep.bytes)};
    Appender appender(file.fd(), writes_directly ? std::exchange(direct, {}) : Fd(), file.end(),
                      worker_count(load));
    Lane::Leg leg{draft, appender, places, bytes_per_place, direct.valid()};
    CR_TRY(run_workers(load, [&](Worker& worker) {
      Lane lane(leg, worker);
      return work(worker, lane);
    }));
    CR_TRY(explain(appender.finish(), file.path()));
    draft.cache_is_outrun |= appender.cache_is_outrun();
    places.start += leg.places_done;
  }
  return {};
}

}  // namespace cr::storage
