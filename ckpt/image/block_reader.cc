#include "ckpt/image/block_reader.h"

#include <cstring>

#include "ckpt/image/block_pages.h"

namespace cr::storage {
namespace {

constexpr size_t kLargestPatch = kLargeBlockSize / 2;

size_t room_for_decoding() { return kLargestPatch + Decompressor::workspace_size(); }

bool is_sound(const PatchHeader& patch, const Block& block) {
  const unsigned page_count = std::popcount(block.pages);
  const Range base{patch.base_position, patch.base_position + patch.base_size};
  return !base.empty() && Range{sizeof(Header), block.position}.contains(base) &&
         base.size() <= page_count * kPageSize && patch.reserved == 0 &&
         (patch.pages & ~pages_of({0, page_count * kPageSize})) == 0 &&
         is_worth_a_patch(patch.pages, block.pages);
}

}  // namespace

size_t BlockReader::workspace_size(const StoredFile& file) {
  return room_for_decoding() + StoredReader::workspace_size(file);
}

BlockReader::BlockReader(const StoredFile& file, const Kernels& kernels,
                         std::span<uint8_t> workspace)
    : kernels_(kernels),
      new_pages_(workspace.data()),
      decompressor_(kernels, workspace.first(room_for_decoding()).subspan(kLargestPatch)),
      stored_(file, kernels, workspace.subspan(room_for_decoding())) {}

Fault BlockReader::fetch_patch(std::span<const Block> upcoming, PatchHeader& patch,
                               ByteView& rest) {
  if (const Fault fault = stored_.fetch(upcoming, rest)) return fault;
  if (rest.size() < sizeof patch) return damage_at(upcoming[0].position);
  memcpy(&patch, rest.data(), sizeof patch);
  rest = rest.subspan(sizeof patch);
  return is_sound(patch, upcoming[0]) ? Fault{} : damage_at(upcoming[0].position);
}

Fault BlockReader::check(std::span<const Block> upcoming) {
  ByteView bytes;
  if (upcoming[0].codec != Codec::kPatch) return stored_.fetch(upcoming, bytes);
  PatchHeader patch;
  if (const Fault fault = fetch_patch(upcoming, patch, bytes)) return fault;
  return stored_.fetch_base(patch, bytes);
}

Fault BlockReader::read(std::span<const Block> upcoming, std::span<uint8_t> room, ByteView& data) {
  const Block& block = upcoming[0];
  if (block.codec == Codec::kPatch) {
    if (const Fault fault = read_patched(upcoming, room)) return fault;
  } else {
    if (const Fault fault = stored_.fetch(upcoming, data)) return fault;
    if (block.codec == Codec::kStored) return {};
    if (!decompressor_.decode({block.codec, data}, room)) return damage_at(block.position);
  }
  data = room;
  const bool intact = sums_agree(kernels_.hash(room.data(), room.size()), block.hash);
  return intact ? Fault{} : damage_at(block.position);
}

Fault BlockReader::read_patched(std::span<const Block> upcoming, std::span<uint8_t> room) {
  PatchHeader patch;
  ByteView bytes;
  if (const Fault fault = fetch_patch(upcoming, patch, bytes)) return fault;
  const std::span<uint8_t> new_pages(new_pages_, std::popcount(patch.pages) * kPageSize);
  if (!decompressor_.decode({patch.codec, bytes}, new_pages))
    return damage_at(upcoming[0].position);
  if (const Fault fault = stored_.fetch_base(patch, bytes)) return fault;
  if (!decompressor_.decode({patch.base_codec, bytes}, room)) return damage_at(patch.base_position);
  scatter(new_pages_, patch.pages, room);
  return {};
}

Fault BlockReader::read_base(const Block& block, PatchHeader& patch, std::span<uint8_t> room,
                             ByteView& data) {
  patch = {.base_position = block.position,
           .base_checksum = block.checksum,
           .base_size = block.stored_size,
           .base_codec = block.codec};
  if (block.codec == Codec::kPatch) {
    if (const Fault fault = fetch_patch({&block, 1}, patch, data)) return fault;
  }
  if (const Fault fault = stored_.fetch_base(patch, data)) return fault;
  if (patch.base_codec == Codec::kStored) return {};
  // The block may be the short last one of a content, which is no damage.
  data = decompressor_.decode({patch.base_codec, data}, room) ? room : ByteView();
  return {};
}

}  // namespace cr::storage
