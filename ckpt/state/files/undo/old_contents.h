// Reads the old bytes that the journal has kept for one file, and writes them back.
#pragma once

#include "ckpt/state/files/common/fingerprint.h"
#include "ckpt/state/files/undo/writer_checks.h"

namespace cr {

class OldContents {
 public:
  OldContents(const EpochFiles& files, const journal::FileRecord& file);

  // Whether the journal's data file still matches the checksums in the records.
  bool is_sound() const;
  // Whether the journal has every old byte that is missing from a file of this size.
  bool can_restore_from(uint64_t size) const;
  // Returns the ranges of `found`, up to its old size, that differ from the kept bytes.
  Result<Vector<Range>> find_differences(const ReadableFile& found) const;
  // Writes the old bytes of `parts`, which must be sorted. The file must already have its old size.
  Status write(std::span<const Range> parts, int fd, Text path) const;

 private:
  using ChunkVisitor = FunctionRef<Status(uint64_t offset, ByteView chunk)>;
  Status for_each_chunk(const journal::BlocksRecord::Facts& blocks, ChunkVisitor visit) const;
  // Visits each chunk once. If a chunk was kept twice, the earlier copy is the right one.
  Status for_each_old_chunk(ChunkVisitor visit) const;

  uint64_t size_;
  Vector<journal::BlocksRecord::Facts> blocks_;
  String data_path_;
  Fd data_;
};

// Whether the job may have removed or replaced `before`, the file that first had the path in
// `name`. Returns false if the job's call failed.
bool has_changed_name(const journal::NameRecord& name, const journal::FileRecord& before);

}  // namespace cr
