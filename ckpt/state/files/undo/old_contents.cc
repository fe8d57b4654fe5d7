#include "ckpt/state/files/undo/old_contents.h"

#include "ckpt/journal/old_data.h"

namespace cr {

using namespace journal;

OldContents::OldContents(const EpochFiles& files, const FileRecord& file)
    : size_(file.facts.size),
      blocks_(files.kept_blocks(file)),
      data_path_(cat(files.epoch().directory(), '/', kDataName)) {
  if (!blocks_.empty()) data_ = open_file(data_path_, O_RDONLY | O_NONBLOCK).value_or({});
}

Status OldContents::for_each_chunk(const BlocksRecord::Facts& blocks, ChunkVisitor visit) const {
  Bytes chunk;
  for (uint64_t at = blocks.range.start; at < blocks.range.end; at += kChunkSize) {
    // Trailing zeros were not written to the data file, so a short read leaves zeros.
    chunk.assign(std::min(kChunkSize, blocks.range.end - at), 0);
    CR_TRY(read_at(data_.get(), chunk, blocks.position + at - blocks.range.start, data_path_));
    CR_TRY(visit(at, chunk));
  }
  return {};
}

Status OldContents::for_each_old_chunk(ChunkVisitor visit) const {
  Vector<Range> done;
  for (const BlocksRecord::Facts& blocks : blocks_) {
    for (const Range part : subtract(blocks.range, done)) {
      const uint64_t position = blocks.position + part.start - blocks.range.start;
      CR_TRY(for_each_chunk({.range = part, .position = position}, visit));
    }
    done.push_back(blocks.range);
    normalize(done);
  }
  return {};
}

bool OldContents::is_sound() const {
  return std::ranges::all_of(blocks_, [&](const BlocksRecord::Facts& blocks) {
    uint64_t checksum = 0;
    const auto add = [&](uint64_t offset, ByteView chunk) {
      checksum += checksum_of_chunk(chunk, offset);
      return Status();
    };
    return Range{0, size_}.contains(blocks.range) && for_each_chunk(blocks, add).ok() &&
           checksum == blocks.checksum;
  });
}

bool OldContents::can_restore_from(uint64_t size) const {
  Vector<Range> kept;
  for (const BlocksRecord::Facts& blocks : blocks_) kept.push_back(blocks.range);
  normalize(kept);
  return size >= size_ || subtract({size, size_}, kept).empty();
}

Result<Vector<Range>> OldContents::find_differences(const ReadableFile& found) const {
  Vector<Range> different;
  Bytes present;
  CR_TRY(for_each_old_chunk([&](uint64_t offset, ByteView chunk) -> Status {
    present.assign(chunk.size(), 0);
    CR_TRY(read_at(found.fd.get(), present, offset, found.name));
    if (text_of(present) != text_of(chunk)) different.push_back({offset, offset + chunk.size()});
    return {};
  }));
  normalize(different);
  return different;
}

Status OldContents::write(std::span<const Range> parts, int fd, Text path) const {
  return for_each_old_chunk([&](uint64_t offset, ByteView chunk) -> Status {
    if (intersect({offset, offset + chunk.size()}, parts).empty()) return {};
    return write_at(fd, chunk, offset, path);
  });
}

bool has_changed_name(const NameRecord& name, const FileRecord& before) {
  return name.after != 0 || name.calls_open != 0 || before.has(kGone | kLinked | kToBeRecreated);
}

}  // namespace cr
