// The bytes that the journal has kept of one file, and writing them back.
#pragma once

#include "ckpt/state/files/fingerprint.h"
#include "ckpt/state/files/undo/authorship.h"

namespace cr {

class OldContents {
 public:
  OldContents(const EpochFiles& files, const journal::FileRecord& file);

  // Whether the data file still holds all that the records say.
  bool is_sound() const;
  // Whether the bytes that a file of this size lacks are all kept.
  bool can_restore_from(uint64_t size) const;
  // The parts of `found`, up to its old size, that differ from what was kept.
  Result<Vector<Range>> find_differences(const ReadableFile& found) const;
  // `parts` are in order. The file has its old size already.
  Status write(std::span<const Range> parts, int fd, Text path) const;

 private:
  using ChunkVisitor = FunctionRef<Status(uint64_t offset, ByteView chunk)>;
  Status for_each_chunk(const journal::BlocksRecord::Facts& blocks, ChunkVisitor visit) const;
  // Visits each chunk once, with the bytes that were kept first.
  Status for_each_old_chunk(ChunkVisitor visit) const;

  uint64_t size_;
  Vector<journal::BlocksRecord::Facts> blocks_;
  String data_path_;
  Fd data_;
};

// Whether the job may have taken the name from the file that had it. A call that failed has not.
bool has_changed_name(const journal::NameRecord& name, const journal::FileRecord& before);

}  // namespace cr
