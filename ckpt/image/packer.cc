#include "ckpt/image/packer.h"

#include <cstring>

#include "ckpt/image/block_encoder.h"
#include "ckpt/image/heritage.h"
#include "ckpt/image/sweep.h"
#include "ckpt/sys/pages.h"

namespace cr::storage {
namespace {

// So much of a save is compressed even if storing it would be faster.
constexpr uint64_t kBytesAlwaysCompressed = 256 * kMiB;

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

}  // namespace

Status pack_pending(Draft& draft, ImageFile& file) {
  Heritage heritage(draft, file);
  const size_t for_encoder = BlockEncoder::workspace_size(draft.options);
  const Sweep sweep{draft.pending_blocks, draft.pending_bytes,
                    for_encoder + heritage.workspace_size(), heritage.reads_directly()};
  const bool room_is_short =
      draft.pending_bytes > kBytesAlwaysCompressed && draft.pending_bytes > file.room_left() / 2;
  std::atomic<uint64_t> encoded_bytes{0};
  return run_sweep(draft, file, sweep, [&](Worker& worker, Lane& lane) {
    const auto effort_for = [&](PageMask pages) {
      const uint64_t earlier = encoded_bytes.fetch_add(std::popcount(pages) * kPageSize);
      const bool must_compress = room_is_short || earlier < kBytesAlwaysCompressed;
      return std::max(lane.effort(), must_compress ? Effort::kNormal : Effort::kThrifty);
    };
    BlockEncoder encoder(draft, worker.take_memory(for_encoder));
    Heir heir(heritage, worker.memory());
    return lane.work_through([&](uint32_t place, size_t ahead) -> Fault {
      Block& block = draft.blocks[place];
      const bool unchanged =
          file.appending() && encoder.peek(place, block) && heir.share(block, ahead);
      std::span<uint8_t> data;
      if (!unchanged) {
        const Fault fault = encoder.read(place, block, lane.room(), data);
        if (fault || block.pages == 0) return fault;
      }
      if (draft.mark_if_twin(place) || unchanged || heir.share(block, ahead)) return {};
      if (const std::optional<PatchHeader> patch = heir.find_base(block, data)) {
        encoder.encode_patch(block, *patch, effort_for(patch->pages), data);
      } else if (!heir.copy(block, ahead, lane.room())) {
        encoder.encode(block, effort_for(block.pages), data);
      }
      return lane.add(block);
    });
  });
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
  Heritage heritage(draft, file);
  const StoredFile source(from, draft.blocks, bytes);
  const size_t for_reader = BlockReader::workspace_size(source);
  const size_t for_encoder = BlockEncoder::workspace_size(draft.options);
  const Sweep sweep{places, bytes, for_reader + for_encoder + heritage.workspace_size(),
                    source.direct.valid()};
  return run_sweep(draft, file, sweep, [&](Worker& worker, Lane& lane) {
    BlockReader reader(source, draft.kernels, worker.take_memory(for_reader));
    BlockEncoder encoder(draft, worker.take_memory(for_encoder));
    Heir heir(heritage, worker.memory());
    return lane.work_through([&](uint32_t place, size_t ahead) -> Fault {
      Block& block = draft.blocks[place];
      if (block.stored_size == 0 || heir.share(block, ahead)) return {};
      const Fault fault = fetch_whole(block, ahead, reader, encoder, lane.room());
      if (fault) heritage.note_damage();
      return fault ? fault : lane.add(block);
    });
  });
}

}  // namespace cr::storage
