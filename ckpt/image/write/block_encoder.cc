#include "ckpt/image/write/block_encoder.h"

#include <cstring>

#include "ckpt/image/format/block_pages.h"
#include "ckpt/image/write/source_reader.h"

namespace cr::storage {

size_t BlockEncoder::workspace_size(const WriterOptions& options) {
  return kLargeBlockSize + Compressor::workspace_size(std::max(options.compression, 0));
}

BlockEncoder::BlockEncoder(const PendingImage& image, std::span<uint8_t> workspace)
    : image_(image),
      scratch_(workspace.data()),
      compressor_(image.simd, workspace.subspan(kLargeBlockSize)) {}

bool BlockEncoder::peek(uint32_t index, Block& block) const {
  const PendingContent& content = image_.content_of(index);
  const auto data = peek_block(content.source, window_of(content.entry, block.number));
  if (!data) return false;
  block.pages = data->pages;
  block.hash = image_.simd.hash(data->bytes.data(), data->bytes.size());
  return true;
}

WorkerError BlockEncoder::read(uint32_t index, Block& block, uint8_t* buffer,
                               std::span<uint8_t>& data) const {
  const PendingContent& content = image_.content_of(index);
  const Range window = window_of(content.entry, image_.blocks[index].number);
  BlockData found;
  if (const WorkerError error = read_block(content.source, window, buffer, found)) return error;
  data = {buffer, found.bytes.size()};
  block.pages = found.pages;
  if (block.pages != 0) block.hash = image_.simd.hash(data.data(), data.size());
  return {};
}

Encoded BlockEncoder::compress(ByteView data, bool skips_slow_data) {
  const int level = image_.options.compression;
  if (level == kCompressionNone || data.empty()) return {Codec::kStored, data};
  return level == kCompressionAuto ? compressor_.encode_quickly(data, skips_slow_data, scratch_)
                                   : compressor_.encode_thoroughly(data, level, scratch_);
}

void BlockEncoder::encode(Block& block, std::span<uint8_t> data, bool skips_slow_data) {
  const Encoded encoded = compress(data, skips_slow_data);
  const bool stored = encoded.codec == Codec::kStored;
  block.codec = encoded.codec;
  block.whole_kib = 0;
  block.stored_size = encoded.bytes.size();
  block.checksum = stored ? block.hash.low : checksum_of(image_.simd, encoded.bytes);
  if (!stored) memcpy(data.data(), encoded.bytes.data(), encoded.bytes.size());
}

void BlockEncoder::encode_patch(Block& block, PatchHeader patch, std::span<uint8_t> data) {
  // The decision to compact the image needs the size that this block would have without a patch.
  // The size of the base is no guide to that.
  block.whole_kib = compress(data).bytes.size() / kKiB;
  const Encoded encoded = compress(gather(data, patch.pages, data.data()));
  patch.codec = encoded.codec;
  memmove(data.data() + sizeof patch, encoded.bytes.data(), encoded.bytes.size());
  memcpy(data.data(), &patch, sizeof patch);
  block.codec = Codec::kPatch;
  block.stored_size = sizeof patch + encoded.bytes.size();
  block.checksum = checksum_of(image_.simd, data.first(block.stored_size));
}

}  // namespace cr::storage
