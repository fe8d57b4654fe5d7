#include "ckpt/image/heritage.h"

#include <cstring>

#include "ckpt/image/block_pages.h"

namespace cr::storage {
namespace {

// Every block that stays in use is read back once in this many incremental saves, together with
// its neighbours in the file.
constexpr uint64_t kSavesPerScrub = 32;
constexpr uint64_t kScrubbedTogether = kMiB;

// Where memory has been rewritten whole, the search for bases soon stops.
constexpr unsigned kTriesForABase = 4;

PageMask differing_pages(ByteView data, ByteView base) {
  PageMask pages = 0;
  for (size_t page = 0; page < data.size() / kPageSize; page++) {
    if (memcmp(&data[page * kPageSize], &base[page * kPageSize], kPageSize) != 0) {
      pages |= PageMask{1} << page;
    }
  }
  return pages;
}

}  // namespace

Heritage::Heritage(const Draft& draft, ImageFile& file)
    : draft_(draft),
      file_(file),
      previous_(draft.predecessor
                    ? StoredFile(file.previous_fd(), draft.predecessor->blocks, draft.content_bytes)
                    : StoredFile(-1)),
      // To fetch scattered blocks from the disk takes longer than to write them.
      may_patch_(file.appending() && is_mostly_cached(file.previous_fd())) {}

Heritage::~Heritage() {
  if (suspect_) file_.distrust_previous();
}

size_t Heritage::workspace_size() const {
  return draft_.predecessor ? kLargeBlockSize + BlockReader::workspace_size(previous_) : 0;
}

Heir::Heir(Heritage& heritage, std::span<uint8_t> workspace)
    : heritage_(heritage),
      draft_(heritage.draft_),
      base_(workspace.data()),
      tries_left_(kTriesForABase) {
  if (draft_.predecessor) {
    reader_.emplace(heritage.previous_, draft_.kernels, workspace.subspan(kLargeBlockSize));
  }
}

bool Heir::share(Block& block, size_t ahead) {
  if (!heritage_.file_.appending()) return false;
  const Block* old = old_block_in_place_of(block);
  if (old == nullptr || old->hash != block.hash) old = draft_.predecessor->find(block.hash);
  if (old == nullptr) return false;
  const uint64_t turn = old->position / kScrubbedTogether + draft_.predecessor->header.generation;
  const bool due = draft_.options.is_last_save || heritage_.suspect_ || turn % kSavesPerScrub == 0;
  if (due && !passed(reader_->check(following(*old, ahead)))) return false;
  block.share_storage_of(*old);
  if (old->number == block.number) {
    distance_ = (old - draft_.predecessor->blocks.data()) - (&block - draft_.blocks.data());
    tries_left_ = kTriesForABase;
  }
  return true;
}

std::optional<PatchHeader> Heir::find_base(const Block& block, ByteView data) {
  if (!heritage_.may_patch_ || tries_left_ == 0 || data.size() % kPageSize != 0) return {};
  const Block* old = old_block_in_place_of(block);
  if (old == nullptr || old->size_unpatched() < kPageSize) return {};
  tries_left_--;
  PatchHeader patch;
  ByteView base;
  if (!passed(reader_->read_base(*old, patch, {base_, data.size()}, base))) return {};
  if (base.size() != data.size()) return {};
  patch.pages = differing_pages(data, base);
  if (!is_worth_a_patch(patch.pages, block.pages)) return {};
  tries_left_ = kTriesForABase;
  return patch;
}

bool Heir::copy(Block& block, size_t ahead, uint8_t* room) {
  if (heritage_.file_.appending() || !draft_.predecessor) return false;
  const Block* old = draft_.predecessor->find(block.hash);
  if (old == nullptr || old->codec == Codec::kPatch) return false;
  ByteView stored;
  if (!passed(reader_->stored().fetch(following(*old, ahead), stored))) return false;
  block.share_storage_of(*old);
  memcpy(room, stored.data(), stored.size());
  return true;
}

// What followed a block last time is likely to follow it now.
std::span<const Block> Heir::following(const Block& old, size_t ahead) const {
  const std::span<const Block> all = draft_.predecessor->blocks;
  const std::span<const Block> rest = all.subspan(&old - all.data());
  return rest.first(std::min(ahead, rest.size()));
}

// A wrong guess is harmless, since the bytes are compared.
const Block* Heir::old_block_in_place_of(const Block& block) const {
  const std::span<const Block> all = draft_.predecessor->blocks;
  const ptrdiff_t place = (&block - draft_.blocks.data()) + distance_;
  if (place < 0 || place >= std::ssize(all)) return nullptr;
  const Block& old = all[place];
  return old.number == block.number && old.pages == block.pages ? &old : nullptr;
}

bool Heir::passed(Fault fault) {
  if (fault) heritage_.note_damage();
  return !fault;
}

}  // namespace cr::storage
