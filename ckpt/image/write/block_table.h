// BlockTable finds a block by the hash of its data. It is an open-addressing hash table of indexes
// into a list of blocks that the caller owns.
#pragma once

#include <atomic>

#include "ckpt/image/format/format.h"

namespace cr::storage {

class BlockTable {
 public:
  // Grows the table so that all of `blocks` fit. Existing entries stay.
  void reserve_for(std::span<const Block> blocks) {
    if (!slots_.empty() && 3 * blocks.size() <= 2 * slots_.size()) return;
    Vector<uint32_t> old(std::max(2 * blocks.size() + 1, 2 * slots_.size()), kFree);
    slots_.swap(old);
    for (uint32_t block : old) {
      if (block != kFree) insert(blocks, block);
    }
  }

  // Inserts the block with the index `block`, unless a block with the same hash is in the table.
  // Returns the index that the table then has for that hash. Several threads may call this at once.
  uint32_t insert(std::span<const Block> blocks, uint32_t block) {
    for (size_t slot = first_slot(blocks[block].hash);; slot = next_slot(slot)) {
      uint32_t found = kFree;
      if (std::atomic_ref(slots_[slot]).compare_exchange_strong(found, block)) return block;
      if (blocks[found].hash == blocks[block].hash) return found;
    }
  }

  const Block* find(std::span<const Block> blocks, const Hash& hash) const {
    if (slots_.empty()) return nullptr;
    for (size_t slot = first_slot(hash); slots_[slot] != kFree; slot = next_slot(slot)) {
      if (blocks[slots_[slot]].hash == hash) return &blocks[slots_[slot]];
    }
    return nullptr;
  }

 private:
  static constexpr uint32_t kFree = UINT32_MAX;

  size_t first_slot(const Hash& hash) const { return hash.high % slots_.size(); }
  size_t next_slot(size_t slot) const { return slot + 1 == slots_.size() ? 0 : slot + 1; }

  Vector<uint32_t> slots_;
};

}  // namespace cr::storage
