// Recognises a file by its content. docs/files.md says which files are read how deeply.
#pragma once

#include "ckpt/sys/file.h"
#include "ckpt/sys/range.h"

namespace cr {

// A regular file that is open for reading.
struct ReadableFile {
  Fd fd;
  FileStatus status{};
  Vector<Range> data;  // The rest are holes.
  String name;

  uint64_t size() const { return status.st_size; }
};

// `name` is for messages. Refuses what is not a regular file.
Result<ReadableFile> open_readable(const String& path, Text name);

enum class Depth : uint8_t {
  kSizeOnly = 0,  // The file could not be read.
  kSampled = 1,
  kWhole = 2,
  kExtended = 3,  // Whole, but its older part was hashed at an earlier checkpoint.
};

struct Fingerprint {
  Depth depth = Depth::kSizeOnly;
  uint64_t size = 0;
  uint64_t blocks = 0;   // The sum of the hashes of all whole blocks.
  uint64_t tail = 0;     // The hash of the rest.
  uint64_t samples = 0;  // The sum over a few blocks, for a large file.
  // These only spare a reading. Nothing is refused for them.
  uint64_t inode = 0;
  int64_t modified = 0;
  int64_t changed = 0;
  bool settled = false;  // The file was old enough that any later write must alter `changed`.

  template <class V>
  void fields(V& v) {
    v(1, "depth", depth);
    v(2, "size", size);
    v(3, "blocks", blocks);
    v(4, "tail", tail);
    v(5, "samples", samples);
    v(6, "inode", inode);
    v(7, "modified", modified);
    v(8, "changed", changed);
    v(9, "settled", settled);
  }

  bool has_dates_of(const FileStatus& status) const;
  bool proves_untouched(const FileStatus& status) const { return settled && has_dates_of(status); }
};

// Above this size, files that are not the job's own are sampled, and its sequential ones extended.
inline constexpr uint64_t kLargeFile = 256 * kMiB;

Fingerprint size_and_dates(const FileStatus& status);
// `depth` is kSampled or kWhole.
Result<Fingerprint> take_fingerprint(const ReadableFile& file, Depth depth);
// Hashes only what has been added, unless samples show that the older part was rewritten.
Result<Fingerprint> extend_fingerprint(const ReadableFile& file, const Fingerprint& earlier);

// Whether the file still starts with the bytes that it had.
Result<bool> starts_as_before(const ReadableFile& file, const Fingerprint& before);

// A hash of these bytes of the file.
Result<uint64_t> hash_part(const ReadableFile& file, Range part);

}  // namespace cr
