// Reads the index of an image, which is its header and its two tables, and checks that everything
// they describe lies within bounds.
#pragma once

#include "ckpt/image/format/format.h"
#include "ckpt/sys/file.h"

namespace cr::storage {

// Here contents are numbered from 0, so a ContentId is one more than the index in `contents`.
struct Index {
  Header header;
  Vector<ContentEntry> contents;
  Vector<uint32_t> first_blocks;  // For each content, the index of its first block.
  Vector<Block> blocks;

  std::span<const Block> blocks_of(size_t content) const {
    return std::span(blocks).subspan(first_blocks[content], contents[content].block_count);
  }
};

Result<Header> read_header(int fd, Text path, const SimdOps& simd);
// Checks a header that was kept outside its file.
Status check_header(const Header& header, int fd, Text path);
Result<Index> read_index(int fd, Text path, const Header& header, const SimdOps& simd);

// The Error::code of an image whose bytes are not those that were written.
inline constexpr int kImageIsDamaged = EBADMSG;
Error damaged_image(Text path, Text what);
Error truncated_image(Text path, Text what);
// The part of such an error's message that says what is wrong.
Text without_advice(const Error& damage);

// Fails if `size` bytes, a size that comes from the image at `path`, cannot be allocated.
Status check_can_allocate(uint64_t size, Text path);

}  // namespace cr::storage
