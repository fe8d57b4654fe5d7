// Fingerprints of files, which let a restart check that a file still has the content that it had at
// the checkpoint. docs/files.md says which files are hashed in full and which are sampled.
#pragma once

#include "ckpt/base/range.h"
#include "ckpt/sys/file.h"

namespace cr {

// A regular file that is open for reading.
struct ReadableFile {
  Fd fd;
  FileStatus status{};
  Vector<Range> data;  // The ranges that hold data. The rest are holes.
  String name;

  uint64_t size() const { return status.st_size; }
};

// Opens `path`, and fails if it is not a regular file. `name` is used in messages.
Result<ReadableFile> open_readable(const String& path, Text name);

enum class HashDepth : uint8_t {
  kSizeOnly = 0,  // The file could not be read.
  kSampled = 1,   // Only some blocks, spread over the file, and its tail were hashed.
  kWhole = 2,
  // Like kWhole, but the older part's hash was taken over from an earlier checkpoint.
  kExtended = 3,
};

struct Fingerprint {
  HashDepth depth = HashDepth::kSizeOnly;
  uint64_t size = 0;
  uint64_t blocks = 0;  // The sum of the hashes of all whole blocks.
  uint64_t tail = 0;    // The hash of the partial block at the end.
  // The sum of the hashes of a few blocks. Set only for large or sampled files.
  uint64_t samples = 0;
  // The remaining fields let a restart skip reading an untouched file, and recognise the inode. A
  // file that has the right content is not refused for a mismatch in them. Times are in
  // nanoseconds.
  uint64_t inode = 0;
  int64_t modified = 0;  // The mtime.
  int64_t changed = 0;   // The ctime.
  bool settled = false;  // The ctime was old enough that any later write must alter it.
  int64_t born = 0;      // When the inode was made, or 0 if that is unknown.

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
    v(10, "born", born);
  }

  // Whether `path`, which has this status, is still the same inode. The inode number alone does not
  // prove that, because a file system gives a deleted file's number to the next new file.
  bool is_same_inode(const String& path, const FileStatus& status) const;
  bool has_dates_of(const FileStatus& status) const;
  bool proves_untouched(const FileStatus& status) const { return settled && has_dates_of(status); }
};

// Above this size, a file that is not the job's own is only sampled, and the fingerprint of an own
// file that is written sequentially is extended rather than taken again.
inline constexpr uint64_t kLargeFile = 256 * kMiB;

// Returns 0 if the file system does not tell.
int64_t birth_time(const String& path);

Fingerprint fingerprint_from_status(const FileStatus& status);
// `depth` must be kSampled or kWhole.
Result<Fingerprint> take_fingerprint(const ReadableFile& file, HashDepth depth);
// Hashes only the bytes added since `earlier`, unless samples show that the older part has changed.
Result<Fingerprint> extend_fingerprint(const ReadableFile& file, const Fingerprint& earlier);

// Whether the file still starts with the bytes that it had when `before` was taken. The test is
// only as thorough as `before.depth`.
Result<bool> has_unchanged_prefix(const ReadableFile& file, const Fingerprint& before);

// Returns a hash of one range of the file.
Result<uint64_t> hash_part(const ReadableFile& file, Range part);

}  // namespace cr
