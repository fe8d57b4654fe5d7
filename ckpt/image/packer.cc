#include "ckpt/image/packer.h"

#include <cstring>

#include "ckpt/image/appender.h"
#include "ckpt/image/block_pages.h"
#include "ckpt/image/codec.h"
#include "ckpt/image/heritage.h"
#include "ckpt/image/source_reader.h"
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

// One thread's way from a source to stored bytes.
class BlockEncoder {
 public:
  static size_t workspace_size(const WriterOptions& options) {
    return kLargeBlockSize + Compressor::workspace_size(std::max(options.compression, 0));
  }

  BlockEncoder(const Draft& draft, std::span<uint8_t> workspace)
      : draft_(draft),
        buffer_(workspace.data()),
        compressor_(draft.kernels, workspace.subspan(kLargeBlockSize)) {}

  // Sets the block's pages and hash without a copy, where that can be done.
  bool peek(uint32_t place, Block& block) const {
    const PendingContent& content = draft_.content_of(place);
    const auto data = peek_block(content.source, window_of(content.entry, block.number));
    if (!data) return false;
    block.pages = data->pages;
    block.hash = draft_.kernels.hash(data->bytes.data(), data->bytes.size());
    return true;
  }

  // Puts the data at `room`, and sets the block's pages and hash.
  Fault read(uint32_t place, Block& block, uint8_t* room) {
    const PendingContent& content = draft_.content_of(place);
    const Range window = window_of(content.entry, draft_.blocks[place].number);
    if (const Fault fault = read_block(content.source, window, room, data_)) return fault;
    block.pages = data_.pages;
    if (block.pages != 0) block.hash = draft_.kernels.hash(room, data_.bytes.size());
    return {};
  }

  // Replaces the data just read by its stored bytes, and sets all else but the position.
  void encode(Block& block, Effort effort, uint8_t* room) {
    const int level = draft_.options.compression;
    Encoded encoded{Codec::kStored, data_.bytes};
    if (level == kCompressionAuto) {
      encoded = compressor_.encode_quickly(data_.bytes, effort, buffer_);
    } else if (level != kCompressionNone) {
      encoded = compressor_.encode_thoroughly(data_.bytes, level, buffer_);
    }
    const bool stored = encoded.codec == Codec::kStored;
    block.codec = encoded.codec;
    block.stored_size = encoded.bytes.size();
    block.checksum = stored ? block.hash.low : checksum_of(draft_.kernels, encoded.bytes);
    if (!stored) memcpy(room, encoded.bytes.data(), encoded.bytes.size());
  }

 private:
  const Draft& draft_;
  uint8_t* buffer_;
  Compressor compressor_;
  BlockData data_;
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

Appender appender_for(const Draft& draft, ImageFile& file, uint64_t bytes) {
  return {file.fd(), draft.keeps_in_cache ? Fd() : open_for_direct_writing(file.fd(), bytes),
          file.end()};
}

}  // namespace

Status pack_pending(Draft& draft, ImageFile& file) {
  Appender appender = appender_for(draft, file, draft.pending_bytes);
  Heritage heritage(draft, file);
  const bool room_is_short =
      draft.pending_bytes > kBytesAlwaysCompressed && draft.pending_bytes > file.room_left() / 2;
  std::atomic<uint64_t> encoded_bytes{0};
  const auto effort_for = [&](const Block& block) {
    const uint64_t earlier = encoded_bytes.fetch_add(std::popcount(block.pages) * kPageSize);
    const bool must_compress = room_is_short || earlier < kBytesAlwaysCompressed;
    return std::max(appender.effort(), must_compress ? Effort::kNormal : Effort::kThrifty);
  };
  const size_t for_encoder = BlockEncoder::workspace_size(draft.options);
  const Workload load{"saving",
                      file.path(),
                      task_count(draft.pending_blocks),
                      draft.pending_bytes,
                      Batch::kWorkspaceSize + for_encoder + heritage.workspace_size(),
                      appender.is_direct() || heritage.reads_directly()};
  CR_TRY(run_workers(load, [&](Worker& worker) {
    Batch batch(appender, worker.memory().data());
    BlockEncoder encoder(draft, worker.memory().subspan(Batch::kWorkspaceSize, for_encoder));
    Heir heir(heritage, worker.memory().subspan(Batch::kWorkspaceSize + for_encoder));
    const auto pack = [&](uint32_t place, size_t ahead) -> Fault {
      Block& block = draft.blocks[place];
      const bool unchanged =
          file.appending() && encoder.peek(place, block) && heir.share(block, ahead);
      if (!unchanged) {
        const Fault fault = encoder.read(place, block, batch.room());
        if (fault || block.pages == 0) return fault;
      }
      if (draft.mark_if_twin(place) || unchanged || heir.share(block, ahead)) return {};
      if (!heir.copy(block, ahead, batch.room())) {
        encoder.encode(block, effort_for(block), batch.room());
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
    CR_TRY(explain(encoder.read(place, block, memory.data()), path));
    if (block.pages == 0) continue;
    if (const Block* copy = draft.predecessor->find(block.hash)) {
      sum.reused_bytes += copy->stored_size;
    } else {
      encoder.encode(block, Effort::kNormal, memory.data());
      sum.new_bytes += block.stored_size;
    }
  }
  return Forecast{sum.new_bytes * count / samples, sum.reused_bytes * count / samples};
}

Status move_blocks(Draft& draft, int from, ImageFile& file) {
  const Range places{0, draft.pending.empty() ? draft.blocks.size() : draft.pending_blocks.start};
  const uint64_t bytes = draft.live_bytes();
  Appender appender = appender_for(draft, file, bytes);
  Heritage heritage(draft, file);
  const StoredFile source(from, bytes);
  const size_t for_reader = StoredReader::workspace_size(source);
  const Workload load{"saving",
                      file.path(),
                      task_count(places),
                      bytes,
                      Batch::kWorkspaceSize + for_reader + heritage.workspace_size(),
                      appender.is_direct() || source.direct.valid()};
  CR_TRY(run_workers(load, [&](Worker& worker) {
    Batch batch(appender, worker.memory().data());
    StoredReader reader(source, draft.kernels, worker.memory().subspan(Batch::kWorkspaceSize));
    Heir heir(heritage, worker.memory().subspan(Batch::kWorkspaceSize + for_reader));
    const auto move = [&](uint32_t place, size_t ahead) -> Fault {
      Block& block = draft.blocks[place];
      if (block.stored_size == 0 || heir.share(block, ahead)) return {};
      ByteView stored;
      if (const Fault fault = reader.fetch({&block, ahead}, stored)) {
        heritage.note_damage();
        return fault;
      }
      memcpy(batch.room(), stored.data(), stored.size());
      return batch.add(block);
    };
    return work_through(worker, draft, places, bytes, batch, move);
  }));
  return explain(appender.finish(), file.path());
}

}  // namespace cr::storage
