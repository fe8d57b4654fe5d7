#include "ckpt/image/unpacker.h"

#include <cerrno>

#include "ckpt/image/block_pages.h"

namespace cr::storage {
namespace {

// Small enough to be still in the cache when it is hashed.
constexpr uint64_t kReadSize = kLargeBlockSize;

Fault read_image(int fd, std::span<uint8_t> into, uint64_t position) {
  const long result = read_exactly(fd, into, position);
  if (result == 0) return {};
  return {result == -ENODATA ? Fault::kTruncated : Fault::kImageUnreadable, result};
}

Fault damage_in(const Block& block) { return {Fault::kDamaged, 0, block.position}; }

// How many of the first blocks one read can fetch.
size_t count_adjoining(std::span<const Block> blocks) {
  uint64_t size = blocks[0].stored_size;
  size_t count = 1;
  for (; count < blocks.size() && blocks[count].position == blocks[0].position + size; count++) {
    size += blocks[count].stored_size;
    if (size > kReadSize) break;
  }
  return count;
}

// How many of the first blocks are stored just as they lie in memory.
size_t count_verbatim(const ContentEntry& content, std::span<const Block> blocks) {
  size_t count = 0;
  while (count < blocks.size() && blocks[count].stored_size == content.block_size &&
         blocks[count].number == blocks[0].number + count) {
    count++;
  }
  return count;
}

}  // namespace

Fault read_stored(int fd, const Kernels& kernels, const Block& block, uint8_t* into) {
  const std::span<uint8_t> stored(into, block.stored_size);
  if (const Fault fault = read_image(fd, stored, block.position)) return fault;
  return checksum_of(kernels, stored) == block.checksum ? Fault{} : damage_in(block);
}

size_t Unpacker::workspace_size() {
  return kReadSize + kLargeBlockSize + Decompressor::workspace_size();
}

Unpacker::Unpacker(int fd, const Kernels& kernels, std::span<uint8_t> workspace)
    : fd_(fd),
      kernels_(kernels),
      stored_(workspace.data()),
      data_(stored_ + kReadSize),
      decompressor_(kernels, workspace.subspan(kReadSize + kLargeBlockSize)) {}

Fault Unpacker::fetch_each(std::span<const Block> blocks,
                           FunctionRef<bool(const Block&, ByteView)> accept) {
  while (!blocks.empty()) {
    const auto run = blocks.first(count_adjoining(blocks));
    const uint64_t start = run.front().position;
    const uint64_t size = run.back().position + run.back().stored_size - start;
    if (const Fault fault = read_image(fd_, {stored_, size}, start)) return fault;
    for (const Block& block : run) {
      const ByteView stored(stored_ + (block.position - start), block.stored_size);
      if (!sums_agree(checksum_of(kernels_, stored), block.checksum) || !accept(block, stored)) {
        return damage_in(block);
      }
    }
    blocks = blocks.subspan(run.size());
  }
  return {};
}

Fault Unpacker::read_in_place(const ContentEntry& content, std::span<const Block> blocks,
                              uint8_t* memory) {
  const std::span<uint8_t> into(memory + window_of(content, blocks[0].number).start,
                                blocks.size() * content.block_size);
  if (const Fault fault = read_image(fd_, into, blocks[0].position)) return fault;
  const uint8_t* data = into.data();
  for (const Block& block : blocks) {
    if (!sums_agree(kernels_.hash(data, block.stored_size), block.hash)) return damage_in(block);
    data += block.stored_size;
  }
  return {};
}

bool Unpacker::decode(const Block& block, ByteView stored, std::span<uint8_t> data) {
  return decompressor_.decode({block.codec, stored}, data) &&
         sums_agree(kernels_.hash(data.data(), data.size()), block.hash);
}

Fault Unpacker::check(std::span<const Block> blocks) {
  return fetch_each(blocks, [](const Block&, ByteView) { return true; });
}

Fault Unpacker::unpack_into(const ContentEntry& content, std::span<const Block> blocks,
                            uint8_t* memory) {
  const auto place = [&](const Block& block, ByteView stored) {
    const Range offsets = window_of(content, block.number);
    const std::span<uint8_t> window(memory + offsets.start, offsets.size());
    const uint64_t size = data_size(content, block);
    if (size == window.size()) return decode(block, stored, window);
    if (!decode(block, stored, {data_, size})) return false;
    scatter(data_, block.pages, window);
    return true;
  };
  while (!blocks.empty()) {
    const auto run = blocks.first(count_adjoining(blocks));
    const size_t verbatim = count_verbatim(content, run);
    const Fault fault =
        verbatim > 0 ? read_in_place(content, run.first(verbatim), memory) : fetch_each(run, place);
    if (fault) return fault;
    blocks = blocks.subspan(verbatim > 0 ? verbatim : run.size());
  }
  return {};
}

Fault Unpacker::unpack_each(const ContentEntry& content, std::span<const Block> blocks,
                            FunctionRef<void(uint64_t, ByteView)> take) {
  return fetch_each(blocks, [&](const Block& block, ByteView stored) {
    if (!decode(block, stored, {data_, data_size(content, block)})) return false;
    const Range window = window_of(content, block.number);
    const uint8_t* data = data_;
    for (PageMask pages = block.pages; pages != 0;) {
      const Range run = take_run(pages, window.size());
      take(window.start + run.start, {data, run.size()});
      data += run.size();
    }
    return true;
  });
}

}  // namespace cr::storage
