#include "ckpt/image/packer.h"

#include <cstring>

#include "ckpt/image/appender.h"
#include "ckpt/image/block_encoder.h"
#include "ckpt/image/heritage.h"
#include "ckpt/sys/pages.h"

namespace cr::storage {
namespace {

constexpr uint64_t kBlocksPerTask = 32;
constexpr uint64_t kBatchSize = kBlocksPerTask * kSmallBlockSize;
// So much of a save is compressed even if storing it would be faster.
constexpr uint64_t kBytesAlwaysCompressed = 256 * kMiB;

// Collects stored blocks, and appends them with one call.
class Batch {
 public:
  static constexpr size_t kWorkspaceSize = kBatchSize + kLargeBlockSize + kDirectAlignment;

  Batch(Appender& appender, uint8_t* workspace) : appender_(appender), buffer_(workspace) {}

  // Has space for the largest block.
  uint8_t* room() const { return buffer_ + size_; }

  // Its stored bytes are at room().
  Fault add(Block& block) {
    blocks_[block_count_++] = &block;
    size_ += block.stored_size;
    return size_ >= kBatchSize || block_count_ == kMostInBatch ? write() : Fault{};
  }

  // Keeps the blocks of a task together in the file, so that they are read with few calls.
  Fault end_task() { return size_ >= kBatchSize / 4 ? write() : Fault{}; }

  Fault write() {
    if (block_count_ == 0) return {};
    uint64_t position = 0;
    if (const Fault fault = appender_.append({buffer_, size_}, position)) return fault;
    for (Block* block : std::span(blocks_, block_count_)) {
      block->position = position;
      position += block->stored_size;
    }
    block_count_ = size_ = 0;
    return {};
  }

 private:
  static constexpr size_t kMostInBatch = 256;

  Appender& appender_;
  uint8_t* buffer_;
  Block* blocks_[kMostInBatch];
  size_t block_count_ = 0;
  size_t size_ = 0;
};

// Runs `handle` on the places in this worker's tasks, and writes what that adds to `batch`. It
// also gets the number of places from there to the end of the task.
Fault work_through(Worker& worker, const Draft& draft, Range places, uint64_t bytes, Batch& batch,
                   FunctionRef<Fault(uint32_t, size_t)> handle) {
  while (const auto task = worker.take_task()) {
    if (draft.options.abandoned != nullptr && draft.options.abandoned()) return {Fault::kAbandoned};
    const uint64_t first = places.start + *task * kBlocksPerTask;
    const uint64_t end = std::min(first + kBlocksPerTask, places.end);
    for (uint64_t place = first; place < end; place++) {
      if (const Fault fault = handle(place, end - place)) return fault;
    }
    if (const Fault fault = batch.end_task()) return fault;
    worker.count_progress(bytes / places.size() * (end - first));
  }
  return batch.write();
}

size_t task_count(Range places) { return round_up(places.size(), kBlocksPerTask) / kBlocksPerTask; }

// Puts stored bytes at `room` that need no others: a patch would lose its base.
Fault fetch_whole(Block& block, size_t ahead, BlockReader& reader, BlockEncoder& encoder,
                  uint8_t* room) {
  ByteView bytes;
  if (block.codec != Codec::kPatch) {
    const Fault fault = reader.stored().fetch({&block, ahead}, bytes);
    if (!fault) memcpy(room, bytes.data(), bytes.size());
    return fault;
  }
  const std::span<uint8_t> data(room, std::popcount(block.pages) * kPageSize);
  const Fault fault = reader.read({&block, ahead}, data, bytes);
  if (!fault) encoder.encode(block, Effort::kNormal, data);
  return fault;
}

Fd open_direct_target(const Draft& draft, const ImageFile& file, uint64_t bytes) {
  return draft.keeps_in_cache ? Fd() : open_for_direct_writing(file.fd(), bytes);
}

}  // namespace

Status pack_pending(Draft& draft, ImageFile& file) {
  Fd direct = open_direct_target(draft, file, draft.pending_bytes);
  Heritage heritage(draft, file);
  const size_t for_encoder = BlockEncoder::workspace_size(draft.options);
  const Workload load{"saving",
                      file.path(),
                      task_count(draft.pending_blocks),
                      draft.pending_bytes,
                      Batch::kWorkspaceSize + for_encoder + heritage.workspace_size(),
                      direct.valid() || heritage.reads_directly()};
  Appender appender(file.fd(), std::move(direct), file.end(), worker_count(load));
  const bool room_is_short =
      draft.pending_bytes > kBytesAlwaysCompressed && draft.pending_bytes > file.room_left() / 2;
  std::atomic<uint64_t> encoded_bytes{0};
  const auto effort_for = [&](PageMask pages) {
    const uint64_t earlier = encoded_bytes.fetch_add(std::popcount(pages) * kPageSize);
    const bool must_compress = room_is_short || earlier < kBytesAlwaysCompressed;
    return std::max(appender.effort(), must_compress ? Effort::kNormal : Effort::kThrifty);
  };
  CR_TRY(run_workers(load, [&](Worker& worker) {
    Batch batch(appender, worker.take_memory(Batch::kWorkspaceSize).data());
    BlockEncoder encoder(draft, worker.take_memory(for_encoder));
    Heir heir(heritage, worker.memory());
    const auto pack = [&](uint32_t place, size_t ahead) -> Fault {
      Block& block = draft.blocks[place];
      const bool unchanged =
          file.appending() && encoder.peek(place, block) && heir.share(block, ahead);
      std::span<uint8_t> data;
      if (!unchanged) {
        const Fault fault = encoder.read(place, block, batch.room(), data);
        if (fault || block.pages == 0) return fault;
      }
      if (draft.mark_if_twin(place) || unchanged || heir.share(block, ahead)) return {};
      if (const std::optional<PatchHeader> patch = heir.find_base(block, data)) {
        encoder.encode_patch(block, *patch, effort_for(patch->pages), data);
      } else if (!heir.copy(block, ahead, batch.room())) {
        encoder.encode(block, effort_for(block.pages), data);
      }
      return batch.add(block);
    };
    return work_through(worker, draft, draft.pending_blocks, load.bytes, batch, pack);
  }));
  return explain(appender.finish(), file.path());
}

Result<Forecast> forecast_pending(const Draft& draft, Text path) {
  constexpr uint64_t kMostSamples = 128;
  const uint64_t count = draft.pending_blocks.size();
  const uint64_t samples = std::min(count, kMostSamples);
  if (samples == 0) return Forecast{};
  CR_ASSIGN(const Pages memory,
            Pages::map(kLargeBlockSize + BlockEncoder::workspace_size(draft.options)));
  BlockEncoder encoder(draft, memory.bytes().subspan(kLargeBlockSize));
  Forecast sum;
  for (uint64_t sample = 0; sample < samples; sample++) {
    // An even stride could fall in step with the job's own.
    const uint64_t jitter = checksum_of(draft.kernels, stored_form(&sample, 1)) % (count / samples);
    Block block;
    const uint64_t place = draft.pending_blocks.start + sample * count / samples + jitter;
    std::span<uint8_t> data;
    CR_TRY(explain(encoder.read(place, block, memory.data(), data), path));
    if (block.pages == 0) continue;
    if (const Block* copy = draft.predecessor->find(block.hash)) {
      sum.reused_bytes += copy->size_unpatched();
    } else {
      encoder.encode(block, Effort::kNormal, data);
      sum.new_bytes += block.stored_size;
    }
  }
  return Forecast{sum.new_bytes * count / samples, sum.reused_bytes * count / samples};
}

Status move_blocks(Draft& draft, int from, ImageFile& file) {
  const Range places{0, draft.pending.empty() ? draft.blocks.size() : draft.pending_blocks.start};
  const uint64_t bytes = draft.live_bytes();
  Fd direct = open_direct_target(draft, file, bytes);
  Heritage heritage(draft, file);
  const StoredFile source(from, draft.blocks, bytes);
  const size_t for_reader = BlockReader::workspace_size(source);
  const size_t for_encoder = BlockEncoder::workspace_size(draft.options);
  const Workload load{"saving",
                      file.path(),
                      task_count(places),
                      bytes,
                      Batch::kWorkspaceSize + for_reader + for_encoder + heritage.workspace_size(),
                      direct.valid() || source.direct.valid()};
  Appender appender(file.fd(), std::move(direct), file.end(), worker_count(load));
  CR_TRY(run_workers(load, [&](Worker& worker) {
    Batch batch(appender, worker.take_memory(Batch::kWorkspaceSize).data());
    BlockReader reader(source, draft.kernels, worker.take_memory(for_reader));
    BlockEncoder encoder(draft, worker.take_memory(for_encoder));
    Heir heir(heritage, worker.memory());
    const auto move = [&](uint32_t place, size_t ahead) -> Fault {
      Block& block = draft.blocks[place];
      if (block.stored_size == 0 || heir.share(block, ahead)) return {};
      const Fault fault = fetch_whole(block, ahead, reader, encoder, batch.room());
      if (fault) heritage.note_damage();
      return fault ? fault : batch.add(block);
    };
    return work_through(worker, draft, places, bytes, batch, move);
  }));
  return explain(appender.finish(), file.path());
}

}  // namespace cr::storage
