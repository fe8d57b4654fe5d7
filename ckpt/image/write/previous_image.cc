#include "ckpt/image/write/previous_image.h"

#include <cstring>

#include "ckpt/image/format/block_pages.h"

namespace cr::storage {
namespace {

// Each reused block is read back and checked once in kSavesPerScrub incremental saves. Blocks
// within the same kScrubbedTogether bytes of the file are checked in the same save.
constexpr uint64_t kSavesPerScrub = 32;
constexpr uint64_t kScrubbedTogether = kMiB;

// The search for bases stops after this many failures in a row, as happens where the job has
// rewritten all of its memory.
constexpr unsigned kMaxBaseSearches = 4;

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

PreviousImage::PreviousImage(const PendingImage& image, ImageFile& file)
    : image_(image),
      file_(file),
      previous_(image.previous_index ? StoredFile(file.previous_fd(), image.previous_index->blocks,
                                                  image.content_bytes)
                                     : StoredFile(-1)),
      // Patches need the old image in the page cache. Reading scattered bases from the disk would
      // take longer than writing whole blocks.
      may_patch_(file.appending() && is_mostly_cached(file.previous_fd())) {}

PreviousImage::~PreviousImage() {
  if (found_damage_) file_.distrust_previous();
}

size_t PreviousImage::workspace_size() const {
  return image_.previous_index ? kLargeBlockSize + BlockReader::workspace_size(previous_) : 0;
}

BlockReuser::BlockReuser(PreviousImage& previous_image, std::span<uint8_t> workspace)
    : previous_image_(previous_image),
      image_(previous_image.image_),
      base_(workspace.data()),
      tries_left_(kMaxBaseSearches) {
  if (image_.previous_index) {
    reader_.emplace(previous_image.previous_, image_.simd, workspace.subspan(kLargeBlockSize));
  }
}

bool BlockReuser::share(Block& block, size_t ahead) {
  if (!previous_image_.file_.appending()) return false;
  const Block* old = old_block_in_place_of(block);
  if (old == nullptr || old->hash != block.hash) old = image_.previous_index->find(block.hash);
  if (old == nullptr) return false;
  const uint64_t scrub_slot =
      old->position / kScrubbedTogether + image_.previous_index->header.generation;
  const bool must_check = image_.options.is_last_save || previous_image_.found_damage_ ||
                          scrub_slot % kSavesPerScrub == 0;
  if (must_check && !succeeded(reader_->check(following(*old, ahead)))) return false;
  block.share_storage_of(*old);
  if (old->number == block.number) {
    distance_ = (old - image_.previous_index->blocks.data()) - (&block - image_.blocks.data());
    tries_left_ = kMaxBaseSearches;
  }
  return true;
}

std::optional<PatchHeader> BlockReuser::find_base(const Block& block, ByteView data) {
  if (!previous_image_.may_patch_ || tries_left_ == 0 || data.size() % kPageSize != 0) return {};
  const Block* old = old_block_in_place_of(block);
  if (old == nullptr || old->size_unpatched() < kPageSize) return {};
  tries_left_--;
  PatchHeader patch;
  ByteView base;
  if (!succeeded(reader_->read_base(*old, patch, {base_, data.size()}, base))) return {};
  if (base.size() != data.size()) return {};
  patch.pages = differing_pages(data, base);
  if (!is_patch_worthwhile(patch.pages, block.pages)) return {};
  tries_left_ = kMaxBaseSearches;
  return patch;
}

bool BlockReuser::copy(Block& block, size_t ahead, uint8_t* buffer) {
  if (previous_image_.file_.appending() || !image_.previous_index) return false;
  const Block* old = image_.previous_index->find(block.hash);
  if (old == nullptr || old->codec == Codec::kPatch) return false;
  ByteView stored;
  if (!succeeded(reader_->stored().fetch(following(*old, ahead), stored))) return false;
  block.share_storage_of(*old);
  memcpy(buffer, stored.data(), stored.size());
  return true;
}

// The blocks to read ahead. The blocks that followed `old` in the previous image probably follow it
// in the new one too.
std::span<const Block> BlockReuser::following(const Block& old, size_t ahead) const {
  const std::span<const Block> all = image_.previous_index->blocks;
  const std::span<const Block> rest = all.subspan(&old - all.data());
  return rest.first(std::min(ahead, rest.size()));
}

// Guesses the previous version of `block`. A wrong guess is harmless, because callers compare the
// hash or the bytes.
const Block* BlockReuser::old_block_in_place_of(const Block& block) const {
  const std::span<const Block> all = image_.previous_index->blocks;
  const ptrdiff_t index = (&block - image_.blocks.data()) + distance_;
  if (index < 0 || index >= std::ssize(all)) return nullptr;
  const Block& old = all[index];
  return old.number == block.number && old.pages == block.pages ? &old : nullptr;
}

bool BlockReuser::succeeded(WorkerError error) {
  if (error) previous_image_.note_damage();
  return !error;
}

}  // namespace cr::storage
