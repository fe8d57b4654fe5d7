#include "ckpt/image/heritage.h"

#include <cstring>

namespace cr::storage {
namespace {

// Every block that stays in use is read back once in this many incremental saves, together with
// its neighbours in the file.
constexpr uint64_t kSavesPerScrub = 32;
constexpr uint64_t kScrubbedTogether = kMiB;

}  // namespace

Heritage::Heritage(const Draft& draft, ImageFile& file)
    : draft_(draft),
      file_(file),
      previous_(file.previous_fd(), draft.predecessor ? draft.content_bytes : 0) {}

Heritage::~Heritage() {
  if (suspect_) file_.distrust_previous();
}

Heir::Heir(Heritage& heritage, std::span<uint8_t> workspace)
    : heritage_(heritage),
      draft_(heritage.draft_),
      reader_(heritage.previous_, draft_.kernels, workspace) {}

bool Heir::share(Block& block, size_t ahead) {
  const Block* old = heritage_.file_.appending() ? draft_.predecessor->find(block.hash) : nullptr;
  if (old == nullptr) return false;
  const uint64_t turn = old->position / kScrubbedTogether + draft_.predecessor->header.generation;
  const bool due = draft_.options.is_last_save || heritage_.suspect_ || turn % kSavesPerScrub == 0;
  if (ByteView stored; due && !read(*old, ahead, stored)) return false;
  block.share_storage_of(*old);
  return true;
}

bool Heir::copy(Block& block, size_t ahead, uint8_t* room) {
  if (heritage_.file_.appending() || !draft_.predecessor) return false;
  const Block* old = draft_.predecessor->find(block.hash);
  ByteView stored;
  if (old == nullptr || !read(*old, ahead, stored)) return false;
  block.share_storage_of(*old);
  memcpy(room, stored.data(), stored.size());
  return true;
}

// What followed a block last time is likely to follow it now.
bool Heir::read(const Block& old, size_t ahead, ByteView& stored) {
  const std::span<const Block> all = draft_.predecessor->blocks;
  const std::span<const Block> rest = all.subspan(&old - all.data());
  if (!reader_.fetch(rest.first(std::min(ahead, rest.size())), stored)) return true;
  heritage_.note_damage();
  return false;
}

}  // namespace cr::storage
