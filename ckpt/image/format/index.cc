#include "ckpt/image/format/index.h"

#include <cstring>

#include "ckpt/base/function_ref.h"
#include "ckpt/image/format/block_pages.h"
#include "ckpt/record/encoding.h"

namespace cr::storage {
namespace {

constexpr Text kAdvice = "; use another copy of it, or start the job afresh";

Error as_damage(Error error) {
  error.code = kImageIsDamaged;
  return error;
}

template <class T>
std::span<uint8_t> storage_of(T* items, size_t count) {
  return {reinterpret_cast<uint8_t*>(items), count * sizeof(T)};
}

Status check_identity(const Header& header, size_t size, Text path, const SimdOps& simd) {
  if (size == 0) return truncated_image(path, "it is empty");
  if (!kMagic.starts_with(Text(header.magic, std::min(size, kMagic.size())))) {
    return as_damage(failure(quote(path), " is not a ckpt image, or its first bytes are damaged"));
  }
  if (size < sizeof header) return truncated_image(path, "it ends within its header");
  const bool intact = checksums_match(checksum_of(simd, header), header.checksum);
  if (header.version > kFormatVersion) {
    const Error error =
        failure("the image ", quote(path), intact ? " has" : " is damaged, or has",
                " a newer format (version ", header.version, ") than this ckpt reads (version ",
                kFormatVersion, "); use the ckpt that wrote it");
    return intact ? error : as_damage(error);
  }
  if (!intact) return damaged_image(path, "its header fails its checksum");
  if (header.version > 1 && (header.machine != kElfMachine || header.page_size != kPageSize)) {
    return wrong_host("the image ", quote(path), " was written on another kind of machine (ELF ",
                      "machine ", header.machine, " with pages of ", human_size(header.page_size),
                      "; this one is ", kElfMachine, " with ", human_size(kPageSize),
                      "); resume it on a host of that kind");
  }
  return {};
}

Status check_bounds(const Header& header, uint64_t file_size, Text path) {
  if (header.content_count > kMaxContents || header.block_count > kMaxBlocks) {
    return damaged_image(path, "its counts are beyond the limits of the format");
  }
  if (header.version == 0 || header.content_count == 0 || !is_zero(header.reserved) ||
      header.tables_position < sizeof header || header.tables_position > INT64_MAX) {
    return damaged_image(path, "its header is malformed");
  }
  if (file_size < end_of_image(header)) {
    return truncated_image(path, cat("it has ", file_size, " of ", end_of_image(header), " bytes"));
  }
  return {};
}

bool is_valid(const ContentEntry& content) {
  return content.size <= kMaxContentSize &&
         (content.block_size == kSmallBlockSize || content.block_size == kLargeBlockSize);
}

bool is_valid(const Block& block, const ContentEntry& content, uint64_t tables_position) {
  const Range window = window_of(content, block.number);
  if (window.empty() || block.pages == 0) return false;
  if ((block.pages & ~pages_of({0, window.size()})) != 0) return false;
  const Range stored{block.position, block.position + block.stored_size};
  if (stored.empty() || !Range{sizeof(Header), tables_position}.contains(stored)) return false;
  const uint64_t size = data_size(content, block);
  if (block.codec == Codec::kPatch) return block.stored_size < size && size % kPageSize == 0;
  if (block.whole_kib != 0) return false;
  if (block.codec == Codec::kStored) return block.stored_size == size;
  return block.stored_size < size &&
         (block.codec == Codec::kZstd ||
          (block.codec == Codec::kSplit && size % kPlaneGroupSize == 0));
}

struct TableLocation {
  int fd;
  Text path;
  uint64_t position;
  size_t count;
  uint64_t checksum;
};

// Reads a table in pieces and checks each entry on arrival, so that a false count in the header
// costs neither time nor memory.
template <class Entry>
Status read_table(const TableLocation& location, const SimdOps& simd, Vector<Entry>& table,
                  FunctionRef<bool(const Entry&)> accept) {
  constexpr size_t kEntriesAtOnce = 4096;
  CR_TRY(check_can_allocate(location.count * sizeof(Entry), location.path));
  table.reserve(location.count);
  while (table.size() < location.count) {
    const size_t first = table.size();
    table.resize(std::min(first + kEntriesAtOnce, location.count));
    const std::span<uint8_t> into = storage_of(&table[first], table.size() - first);
    CR_ASSIGN(const size_t got,
              read_at(location.fd, into, location.position + first * sizeof(Entry), location.path));
    if (got < into.size()) return truncated_image(location.path, "it ends within its index");
    if (!std::all_of(table.begin() + first, table.end(), accept)) {
      return damaged_image(location.path, "its index is malformed");
    }
  }
  if (!checksums_match(checksum_of(simd, stored_form(table.data(), table.size())),
                       location.checksum)) {
    return damaged_image(location.path, "its index fails its checksum");
  }
  return {};
}

Status read_contents(int fd, Text path, const SimdOps& simd, Index& index) {
  const Header& header = index.header;
  uint64_t block_count = 0;
  CR_TRY(read_table<ContentEntry>(
      {fd, path, header.tables_position, header.content_count, header.contents_checksum}, simd,
      index.contents, [&](const ContentEntry& content) {
        index.first_blocks.push_back(static_cast<uint32_t>(block_count));
        block_count += content.block_count;
        return is_valid(content);
      }));
  if (block_count != header.block_count) return damaged_image(path, "its index is malformed");
  if (index.contents.back().size > kMaxRecordSize) {
    return damaged_image(path, "its record is beyond the limits of the format");
  }
  return {};
}

Status read_blocks(int fd, Text path, const SimdOps& simd, Index& index) {
  const Header& header = index.header;
  const uint64_t position = header.tables_position + tables_size(header.content_count, 0);
  size_t content = 0;
  uint32_t seen = 0;  // How many blocks of that content have been read.
  return read_table<Block>({fd, path, position, header.block_count, header.blocks_checksum}, simd,
                           index.blocks, [&](const Block& block) {
                             for (; seen == index.contents[content].block_count; seen = 0)
                               content++;
                             if (seen++ > 0 && block.number <= (&block - 1)->number) return false;
                             return is_valid(block, index.contents[content],
                                             header.tables_position);
                           });
}

}  // namespace

Error damaged_image(Text path, Text what) {
  return as_damage(failure("the image ", quote(path), " is damaged: ", what, kAdvice));
}

Error truncated_image(Text path, Text what) {
  return as_damage(failure("the image ", quote(path), " is truncated: ", what, kAdvice));
}

Text without_advice(const Error& damage) {
  const Text message = damage.message;
  return message.ends_with(kAdvice) ? message.substr(0, message.size() - kAdvice.size()) : message;
}

Status check_can_allocate(uint64_t size, Text path) {
  if (can_allocate(size)) return {};
  return system_failure(-ENOMEM, "cannot get ", human_size(size), " to read ", quote(path));
}

Result<Header> read_header(int fd, Text path, const SimdOps& simd) {
  Header header;
  CR_ASSIGN(size_t size, read_at(fd, storage_of(&header, 1), 0, path));
  if (header.checksum != checksum_of(simd, header)) {
    // Reads are not atomic, and a running job may have been replacing the header just then.
    sys(SYS_sched_yield);
    CR_ASSIGN(size, read_at(fd, storage_of(&header, 1), 0, path));
  }
  CR_TRY(check_identity(header, size, path, simd));
  CR_ASSIGN(const FileStatus status, status_of(fd));
  CR_TRY(check_bounds(header, status.st_size, path));
  return header;
}

Status check_header(const Header& header, int fd, Text path) {
  CR_TRY(check_identity(header, sizeof header, path, simd_ops_for_this_cpu()));
  CR_ASSIGN(const FileStatus status, status_of(fd));
  return check_bounds(header, status.st_size, path);
}

Result<Index> read_index(int fd, Text path, const Header& header, const SimdOps& simd) {
  Index index{.header = header};
  CR_TRY(read_contents(fd, path, simd, index));
  CR_TRY(read_blocks(fd, path, simd, index));
  return index;
}

}  // namespace cr::storage
