#include "ckpt/image/write/write_blocks.h"

#include <cstring>

#include "ckpt/image/write/block_encoder.h"
#include "ckpt/image/write/previous_image.h"
#include "ckpt/image/write/write_pass.h"
#include "ckpt/sys/pages.h"

namespace cr::storage {
namespace {

// Copies the block's stored bytes to `buffer`. A patch is decoded and encoded again as a whole
// block, because its base is not copied to the other file.
WorkerError fetch_whole(Block& block, size_t ahead, BlockReader& reader, BlockEncoder& encoder,
                        uint8_t* buffer) {
  ByteView bytes;
  if (block.codec != Codec::kPatch) {
    const WorkerError error = reader.stored().fetch({&block, ahead}, bytes);
    if (!error) memcpy(buffer, bytes.data(), bytes.size());
    return error;
  }
  const std::span<uint8_t> data(buffer, std::popcount(block.pages) * kPageSize);
  const WorkerError error = reader.read({&block, ahead}, data, bytes);
  if (!error) encoder.encode(block, data);
  return error;
}

}  // namespace

Status write_pending_blocks(PendingImage& image, ImageFile& file) {
  PreviousImage previous_image(image, file);
  const size_t for_encoder = BlockEncoder::workspace_size(image.options);
  const WritePass pass{image.pending_blocks, image.pending_bytes,
                       for_encoder + previous_image.workspace_size(),
                       previous_image.reads_directly()};
  return run_write_pass(image, file, pass, [&](Worker& worker, WorkerBatch& batch) {
    BlockEncoder encoder(image, worker.take_memory(for_encoder));
    BlockReuser reuser(previous_image, worker.memory());
    return batch.for_each_block([&](uint32_t index, size_t ahead) -> WorkerError {
      Block& block = image.blocks[index];
      const bool unchanged =
          file.appending() && encoder.peek(index, block) && reuser.share(block, ahead);
      std::span<uint8_t> data;
      if (!unchanged) {
        const WorkerError error = encoder.read(index, block, batch.buffer(), data);
        if (error || block.pages == 0) return error;
      }
      // A block needs no bytes of its own if this save or the previous image has its data.
      // Otherwise it becomes a patch, a copy of old stored bytes, or a newly encoded block.
      if (image.mark_if_duplicate(index) || unchanged || reuser.share(block, ahead)) return {};
      if (const std::optional<PatchHeader> patch = reuser.find_base(block, data)) {
        encoder.encode_patch(block, *patch, data);
      } else if (!reuser.copy(block, ahead, batch.buffer())) {
        encoder.encode(block, data, batch.disk_outruns_zstd());
      }
      return batch.add(block);
    });
  });
}

Result<SizeEstimate> estimate_pending(const PendingImage& image, Text path) {
  constexpr uint64_t kMaxSamples = 128;
  const uint64_t count = image.pending_blocks.size();
  const uint64_t samples = std::min(count, kMaxSamples);
  if (samples == 0) return SizeEstimate{};
  CR_ASSIGN(const Pages memory,
            Pages::map(kLargeBlockSize + BlockEncoder::workspace_size(image.options)));
  BlockEncoder encoder(image, memory.bytes().subspan(kLargeBlockSize));
  SizeEstimate sum;
  for (uint64_t sample = 0; sample < samples; sample++) {
    // A regular stride could coincide with a pattern in the job's memory.
    const uint64_t jitter = checksum_of(image.simd, stored_form(&sample, 1)) % (count / samples);
    Block block;
    const uint64_t index = image.pending_blocks.start + sample * count / samples + jitter;
    std::span<uint8_t> data;
    CR_TRY(to_status(encoder.read(index, block, memory.data(), data), path));
    if (block.pages == 0) continue;
    if (const Block* copy = image.previous_index->find(block.hash)) {
      sum.reused_bytes += copy->size_unpatched();
    } else {
      encoder.encode(block, data);
      sum.new_bytes += block.stored_size;
    }
  }
  return SizeEstimate{sum.new_bytes * count / samples, sum.reused_bytes * count / samples};
}

Status move_blocks(PendingImage& image, int from, ImageFile& file) {
  const Range block_range{0,
                          image.pending.empty() ? image.blocks.size() : image.pending_blocks.start};
  const uint64_t bytes = image.live_bytes();
  PreviousImage previous_image(image, file);
  const StoredFile source(from, image.blocks, bytes);
  const size_t for_reader = BlockReader::workspace_size(source);
  const size_t for_encoder = BlockEncoder::workspace_size(image.options);
  const WritePass pass{block_range, bytes,
                       for_reader + for_encoder + previous_image.workspace_size(),
                       source.direct.valid()};
  return run_write_pass(image, file, pass, [&](Worker& worker, WorkerBatch& batch) {
    BlockReader reader(source, image.simd, worker.take_memory(for_reader));
    BlockEncoder encoder(image, worker.take_memory(for_encoder));
    BlockReuser reuser(previous_image, worker.memory());
    return batch.for_each_block([&](uint32_t index, size_t ahead) -> WorkerError {
      Block& block = image.blocks[index];
      if (block.stored_size == 0 || reuser.share(block, ahead)) return {};
      const WorkerError error = fetch_whole(block, ahead, reader, encoder, batch.buffer());
      if (error) previous_image.note_damage();
      return error ? error : batch.add(block);
    });
  });
}

}  // namespace cr::storage
