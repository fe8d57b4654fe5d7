// The fixed parts of an image, as docs/image-format.md describes them:
//
//   header | stored blocks | table of contents | table of blocks
//
// An incremental save appends blocks and new tables, and then replaces the header.
#pragma once

#include <bit>
#include <cstddef>

#include "ckpt/base/range.h"
#include "ckpt/image/format/features.h"
#include "ckpt/image/format/simd_ops.h"

namespace cr::storage {

inline constexpr Text kMagic =
    "\x89"
    "CKPT\r\n\x1a";
inline constexpr uint32_t kFormatVersion = 2;

inline constexpr uint32_t kMaxContents = 1 << 24;
inline constexpr uint32_t kMaxBlocks = 1 << 30;
inline constexpr uint64_t kMaxContentSize = uint64_t{1} << 47;
inline constexpr uint64_t kMaxRecordSize = 512 * kMiB;
inline constexpr uint32_t kSmallBlockSize = 32 * kKiB;
inline constexpr uint32_t kLargeBlockSize = 128 * kKiB;

// The header fits in one sector, so a disk replaces either all of it or none of it.
struct Header {
  char magic[8] = {};
  uint32_t version = 0;
  int32_t compression = 0;  // The WriterOptions::compression that the blocks were written with.
  // 1 after a full save, and one more after each incremental save.
  uint64_t generation = 0;
  uint64_t tables_position = 0;
  uint32_t content_count = 0;  // Includes the record, which is the last content.
  uint32_t block_count = 0;
  uint64_t contents_checksum = 0;
  uint64_t blocks_checksum = 0;
  // The modification time that the save gave the file, in nanoseconds. A later save appends only to
  // a file that still has this time.
  int64_t file_mtime = 0;
  // In version 1 the next three fields are zero. That version was only written on x86-64, with
  // pages of 4 KiB.
  FeatureSet required_features = 0;
  uint32_t machine = 0;  // The processor's ELF machine number.
  uint32_t page_size = 0;
  uint8_t reserved[40] = {};
  uint64_t checksum = 0;
};

// An entry in the table of contents.
struct ContentEntry {
  uint64_t size = 0;
  uint32_t block_size = 0;
  uint32_t block_count = 0;
};

// How a block's data is stored: as it is, with zstd, split into byte planes before zstd, or as a
// patch.
enum class Codec : uint16_t { kStored = 0, kZstd = 1, kSplit = 2, kPatch = 3 };

// Bit N stands for page N of a block.
using PageMask = uint32_t;

// An entry in the table of blocks. Blocks with the same data share their stored bytes.
struct Block {
  uint32_t number = 0;    // The block's offset in its content, divided by the block size.
  PageMask pages = 0;     // The nonzero pages. Joined together, they are the block's data.
  Hash hash{};            // The hash of the data.
  uint64_t position = 0;  // The offset of the stored bytes in the image file.
  uint32_t stored_size = 0;
  Codec codec = Codec::kStored;
  uint16_t whole_kib = 0;  // For a patch, the stored size without patching, in whole KiB.
  uint64_t checksum = 0;   // The checksum of the stored bytes.

  // About the size that the block would have in a full save.
  uint64_t size_unpatched() const {
    return codec == Codec::kPatch ? whole_kib * kKiB : stored_size;
  }

  void share_storage_of(const Block& other) {
    position = other.position;
    stored_size = other.stored_size;
    codec = other.codec;
    whole_kib = other.whole_kib;
    checksum = other.checksum;
  }
};

// A patch stores a block as the pages in which it differs from an earlier block, its base. This
// header comes first, and those pages follow. A base is never itself a patch.
struct PatchHeader {
  uint64_t base_position = 0;
  uint64_t base_checksum = 0;
  uint32_t base_size = 0;
  Codec base_codec = Codec::kStored;
  Codec codec = Codec::kStored;  // How the pages that follow are stored.
  PageMask pages = 0;            // The pages that follow, numbered within the block's data.
  uint32_t reserved = 0;
};

inline bool is_patch_worthwhile(PageMask changed, PageMask all) {
  return 2 * std::popcount(changed) <= std::popcount(all);
}

// With no padding, the order of the fields fixes every offset.
template <class T, size_t Size>
inline constexpr bool kHasExactLayout =
    sizeof(T) == Size&& std::has_unique_object_representations_v<T>;
static_assert(kHasExactLayout<Header, 128> && kHasExactLayout<ContentEntry, 16> &&
              kHasExactLayout<Block, 48> && kHasExactLayout<PatchHeader, 32> &&
              std::endian::native == std::endian::little);

// The bytes of an array, as the file stores them.
template <class T>
ByteView stored_form(const T* items, size_t count) {
  return {reinterpret_cast<const uint8_t*>(items), count * sizeof(T)};
}

inline uint64_t checksum_of(const SimdOps& simd, ByteView bytes) {
  return simd.hash(bytes.data(), bytes.size()).low;
}

inline uint64_t checksum_of(const SimdOps& simd, const Header& header) {
  return checksum_of(simd, stored_form(&header, 1).first(offsetof(Header, checksum)));
}

// Compares two checksums or hashes. Fuzzing builds accept any value, because a fuzzer could not get
// past a checksum.
template <class Sum>
bool checksums_match([[maybe_unused]] const Sum& found, [[maybe_unused]] const Sum& expected) {
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
  return true;
#else
  return found == expected;
#endif
}

inline uint64_t tables_size(uint64_t content_count, uint64_t block_count) {
  return content_count * sizeof(ContentEntry) + block_count * sizeof(Block);
}

inline uint64_t end_of_image(const Header& header) {
  return header.tables_position + tables_size(header.content_count, header.block_count);
}

}  // namespace cr::storage
