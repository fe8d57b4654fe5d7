#include "ckpt/image/read/block_reader.h"

#include <cstring>

#include "ckpt/image/format/block_pages.h"

namespace cr::storage {
namespace {

constexpr size_t kMaxPatchSize = kLargeBlockSize / 2;

size_t decoding_workspace_size() { return kMaxPatchSize + Decompressor::workspace_size(); }

bool is_valid(const PatchHeader& patch, const Block& block) {
  const unsigned page_count = std::popcount(block.pages);
  const Range base{patch.base_position, patch.base_position + patch.base_size};
  return !base.empty() && Range{sizeof(Header), block.position}.contains(base) &&
         base.size() <= page_count * kPageSize && patch.reserved == 0 &&
         (patch.pages & ~pages_of({0, page_count * kPageSize})) == 0 &&
         is_patch_worthwhile(patch.pages, block.pages);
}

}  // namespace

size_t BlockReader::workspace_size(const StoredFile& file) {
  return decoding_workspace_size() + StoredReader::workspace_size(file);
}

BlockReader::BlockReader(const StoredFile& file, const SimdOps& simd, std::span<uint8_t> workspace)
    : simd_(simd),
      new_pages_(workspace.data()),
      decompressor_(simd, workspace.first(decoding_workspace_size()).subspan(kMaxPatchSize)),
      stored_(file, simd, workspace.subspan(decoding_workspace_size())) {}

WorkerError BlockReader::fetch_patch(std::span<const Block> upcoming, PatchHeader& patch,
                                     ByteView& rest) {
  if (const WorkerError error = stored_.fetch(upcoming, rest)) return error;
  if (rest.size() < sizeof patch) return damage_at(upcoming[0].position);
  memcpy(&patch, rest.data(), sizeof patch);
  rest = rest.subspan(sizeof patch);
  return is_valid(patch, upcoming[0]) ? WorkerError{} : damage_at(upcoming[0].position);
}

WorkerError BlockReader::check(std::span<const Block> upcoming) {
  ByteView bytes;
  if (upcoming[0].codec != Codec::kPatch) return stored_.fetch(upcoming, bytes);
  PatchHeader patch;
  if (const WorkerError error = fetch_patch(upcoming, patch, bytes)) return error;
  return stored_.fetch_base(patch, bytes);
}

WorkerError BlockReader::read(std::span<const Block> upcoming, std::span<uint8_t> buffer,
                              ByteView& data) {
  const Block& block = upcoming[0];
  if (block.codec == Codec::kPatch) {
    if (const WorkerError error = read_patched(upcoming, buffer)) return error;
  } else {
    if (const WorkerError error = stored_.fetch(upcoming, data)) return error;
    if (block.codec == Codec::kStored) return {};
    if (!decompressor_.decode({block.codec, data}, buffer)) return damage_at(block.position);
  }
  data = buffer;
  const bool intact = checksums_match(simd_.hash(buffer.data(), buffer.size()), block.hash);
  return intact ? WorkerError{} : damage_at(block.position);
}

WorkerError BlockReader::read_patched(std::span<const Block> upcoming, std::span<uint8_t> buffer) {
  PatchHeader patch;
  ByteView bytes;
  if (const WorkerError error = fetch_patch(upcoming, patch, bytes)) return error;
  const std::span<uint8_t> new_pages(new_pages_, std::popcount(patch.pages) * kPageSize);
  if (!decompressor_.decode({patch.codec, bytes}, new_pages))
    return damage_at(upcoming[0].position);
  if (const WorkerError error = stored_.fetch_base(patch, bytes)) return error;
  if (!decompressor_.decode({patch.base_codec, bytes}, buffer))
    return damage_at(patch.base_position);
  scatter(new_pages_, patch.pages, buffer);
  return {};
}

WorkerError BlockReader::read_base(const Block& block, PatchHeader& patch,
                                   std::span<uint8_t> buffer, ByteView& data) {
  patch = {.base_position = block.position,
           .base_checksum = block.checksum,
           .base_size = block.stored_size,
           .base_codec = block.codec};
  if (block.codec == Codec::kPatch) {
    if (const WorkerError error = fetch_patch({&block, 1}, patch, data)) return error;
  }
  if (const WorkerError error = stored_.fetch_base(patch, data)) return error;
  if (patch.base_codec == Codec::kStored) return {};
  // A base of another size fails to decode. That is not damage, because it may be the short last
  // block of a content.
  data = decompressor_.decode({patch.base_codec, data}, buffer) ? buffer : ByteView();
  return {};
}

}  // namespace cr::storage
