// The header and tables of an image, checked so that everything they describe lies within bounds.
#pragma once

#include "ckpt/image/format.h"
#include "ckpt/sys/file.h"

namespace cr::storage {

// Contents are counted from 0 here.
struct Index {
  Header header;
  Vector<ContentEntry> contents;
  Vector<uint32_t> first_blocks;  // One for each content.
  Vector<Block> blocks;

  std::span<const Block> blocks_of(size_t content) const {
    return std::span(blocks).subspan(first_blocks[content], contents[content].block_count);
  }
};

Result<Header> read_header(int fd, Text path, const SimdOps& simd);
Result<Index> read_index(int fd, Text path, const Header& header, const SimdOps& simd);

Error damaged_image(Text path, Text what);
Error truncated_image(Text path, Text what);

// Refuses a size from an image that cannot be allocated.
Status check_can_allocate(uint64_t size, Text path);

}  // namespace cr::storage
