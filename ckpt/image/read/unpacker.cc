#include "ckpt/image/read/unpacker.h"

#include "ckpt/image/format/block_pages.h"

namespace cr::storage {
namespace {

// Counts the leading blocks that are stored uncompressed and in order, so that they can be read
// straight into place. The count is limited so that they are still in the CPU's cache when they are
// hashed.
size_t count_verbatim(const ContentEntry& content, std::span<const Block> blocks) {
  const size_t most = std::min<size_t>(blocks.size(), kLargeBlockSize / content.block_size);
  size_t count = 0;
  while (count < most && blocks[count].stored_size == content.block_size &&
         blocks[count].number == blocks[0].number + count &&
         blocks[count].position == blocks[0].position + count * content.block_size) {
    count++;
  }
  return count;
}

}  // namespace

size_t Unpacker::workspace_size(const StoredFile& file) {
  return kLargeBlockSize + BlockReader::workspace_size(file);
}

Unpacker::Unpacker(const StoredFile& file, const SimdOps& simd, std::span<uint8_t> workspace)
    : simd_(simd),
      data_(workspace.data()),
      reader_(file, simd, workspace.subspan(kLargeBlockSize)) {}

std::span<const Block> Unpacker::upcoming(std::span<const Block> blocks) const {
  return last_ahead_ == nullptr ? blocks : std::span(blocks.data(), last_ahead_ + 1);
}

WorkerError Unpacker::read_in_place(const ContentEntry& content, std::span<const Block> blocks,
                                    uint8_t* memory) {
  const std::span<uint8_t> into(memory + window_of(content, blocks[0].number).start,
                                blocks.size() * content.block_size);
  if (const WorkerError error = reader_.stored().read_unchecked(into, blocks[0].position))
    return error;
  const uint8_t* data = into.data();
  for (const Block& block : blocks) {
    if (!checksums_match(simd_.hash(data, block.stored_size), block.hash))
      return damage_at(block.position);
    data += block.stored_size;
  }
  return {};
}

WorkerError Unpacker::check(std::span<const Block> blocks) {
  for (; !blocks.empty(); blocks = blocks.subspan(1)) {
    if (const WorkerError error = reader_.check(upcoming(blocks))) return error;
  }
  return {};
}

WorkerError Unpacker::unpack_into(const ContentEntry& content, std::span<const Block> blocks,
                                  uint8_t* memory) {
  while (!blocks.empty()) {
    if (const size_t count = reader_.stored().is_direct() ? 0 : count_verbatim(content, blocks)) {
      if (const WorkerError error = read_in_place(content, blocks.first(count), memory))
        return error;
      blocks = blocks.subspan(count);
      continue;
    }
    const Range offsets = window_of(content, blocks[0].number);
    const std::span<uint8_t> window(memory + offsets.start, offsets.size());
    const uint64_t size = data_size(content, blocks[0]);
    const std::span<uint8_t> buffer = size == window.size() ? window : std::span(data_, size);
    ByteView data;
    if (const WorkerError error = reader_.read(upcoming(blocks), buffer, data)) return error;
    if (data.data() != window.data()) scatter(data.data(), blocks[0].pages, window);
    blocks = blocks.subspan(1);
  }
  return {};
}

WorkerError Unpacker::unpack_each(const ContentEntry& content, std::span<const Block> blocks,
                                  FunctionRef<void(uint64_t, ByteView)> take) {
  for (; !blocks.empty(); blocks = blocks.subspan(1)) {
    ByteView data;
    if (const WorkerError error =
            reader_.read(upcoming(blocks), {data_, data_size(content, blocks[0])}, data))
      return error;
    const Range window = window_of(content, blocks[0].number);
    for (PageMask pages = blocks[0].pages; pages != 0;) {
      const Range run = take_run(pages, window.size());
      take(window.start + run.start, data.first(run.size()));
      data = data.subspan(run.size());
    }
  }
  return {};
}

}  // namespace cr::storage
