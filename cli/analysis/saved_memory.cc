#include "cli/analysis/saved_memory.h"

#include <algorithm>

namespace cr {
namespace {

constexpr uint64_t kBlockSize = 64 * kKiB;
constexpr size_t kMaxBlocks = 1024;
constexpr uint64_t kLongestRead = 64 * kMiB;

}  // namespace

const Mapping* SavedMemory::mapping_at(uint64_t address) const {
  const auto found =
      std::partition_point(process.mappings.begin(), process.mappings.end(),
                           [&](const Mapping& mapping) { return mapping.range.end <= address; });
  return found != process.mappings.end() && found->range.contains(address) ? &*found : nullptr;
}

ByteView SavedMemory::block_from(uint64_t address) {
  const Mapping* mapping = mapping_at(address);
  if (mapping == nullptr) return {};
  const bool untouched = mapping->content == kNoContent;
  if (untouched && mapping->backing != Backing::kAnonymous) return {};
  const uint64_t offset = round_down(address - mapping->range.start, kBlockSize);
  const uint64_t start = mapping->range.start + offset;
  if (!blocks_.contains(start)) {
    Bytes block(std::min(kBlockSize, mapping->range.end - start));
    if (!untouched && read_status_.ok())
      read_status_ = job.image.read(mapping->content, mapping->content_offset + offset, block);
    if (!read_status_.ok()) return {};
    if (blocks_.size() == kMaxBlocks) blocks_.clear();
    blocks_[start] = std::move(block);
  }
  return ByteView(blocks_[start]).subspan(address - start);
}

bool SavedMemory::read(uint64_t address, std::span<uint8_t> into) {
  while (!into.empty()) {
    const ByteView block = block_from(address);
    if (block.empty()) return false;
    const size_t size = std::min(block.size(), into.size());
    std::copy_n(block.begin(), size, into.begin());
    into = into.subspan(size);
    address += size;
  }
  return true;
}

Bytes SavedMemory::read_bytes(uint64_t address, uint64_t size) {
  if (size > kLongestRead) return {};
  Bytes bytes(size);
  return read(address, bytes) ? bytes : Bytes();
}

}  // namespace cr
