// Finds a block by the hash of its data. It holds only positions in a list that the caller keeps.
#pragma once

#include <atomic>

#include "ckpt/image/format.h"

namespace cr::storage {

class BlockTable {
 public:
  // Makes room for all of `blocks`, and keeps what has been entered.
  void reserve_for(std::span<const Block> blocks) {
    if (!slots_.empty() && 3 * blocks.size() <= 2 * slots_.size()) return;
    Vector<uint32_t> old(std::max(2 * blocks.size() + 1, 2 * slots_.size()), kFree);
    slots_.swap(old);
    for (uint32_t block : old) {
      if (block != kFree) insert(blocks, block);
    }
  }

  // Returns the first block that was entered with the same hash, which may be this one. Threads may
  // call it at once.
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
