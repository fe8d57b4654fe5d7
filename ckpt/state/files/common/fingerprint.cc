#include "ckpt/state/files/common/fingerprint.h"

#define XXH_INLINE_ALL
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

constexpr uint64_t kBlock = 64 * kKiB;
constexpr uint64_t kSampleCount = 128;
// Some file systems store times in whole seconds.
constexpr int64_t kTimestampResolution = 2 * kSecond;

Vector<Range> find_data(int fd, const FileStatus& status) {
  const uint64_t size = status.st_size;
  Vector<Range> data;
  const bool may_have_holes = static_cast<uint64_t>(status.st_blocks) * 512 < size;
  uint64_t next = 0;
  while (may_have_holes && next < size) {
    const long start = sys(SYS_lseek, fd, next, SEEK_DATA);
    if (start == -ENXIO) return data;
    const long end = start < 0 ? start : sys(SYS_lseek, fd, start, SEEK_HOLE);
    if (end <= start || static_cast<uint64_t>(start) >= size) break;
    next = std::min<uint64_t>(end, size);
    append_range(data, {static_cast<uint64_t>(start), next});
  }
  if (next < size) append_range(data, {next, size});
  return data;
}

// Sums the hashes of blocks, each seeded with its offset. A block of zeros adds nothing. So holes
// need not be read, and a copy of the file with its holes filled has the same sum.
class BlockSum {
 public:
  explicit BlockSum(const ReadableFile& file) : file_(file) {}

  Status add(Range part) {
    uint64_t next = part.start;
    for (const Range data : intersect(part, file_.data)) {
      next = std::max(next, round_down(data.start, kBlock));
      for (; next < data.end; next = round_down(next, kBlock) + kBlock) {
        CR_TRY(add_block({next, std::min(round_down(next, kBlock) + kBlock, part.end)}));
      }
    }
    return {};
  }

  uint64_t sum() const { return sum_; }

 private:
  Status add_block(Range block) {
    buffer_.resize(block.size());
    CR_ASSIGN(const size_t got, read_at(file_.fd.get(), buffer_, block.start, file_.name));
    const uint8_t* bytes = buffer_.data();
    const bool zeros = got == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, got - 1) == 0);
    if (!zeros) sum_ += XXH3_64bits_withSeed(bytes, got, block.start);
    return {};
  }

  const ReadableFile& file_;
  Bytes buffer_;
  uint64_t sum_ = 0;
};

// Hashes blocks that are spread evenly from the first block to the last whole block.
Result<uint64_t> hash_samples(const ReadableFile& file, uint64_t size) {
  const uint64_t blocks = size / kBlock;
  const uint64_t count = std::min(blocks, kSampleCount);
  BlockSum sum(file);
  for (uint64_t i = 0; i < count; i++) {
    const uint64_t start = i * (blocks - 1) / std::max<uint64_t>(count - 1, 1) * kBlock;
    CR_TRY(sum.add({start, start + kBlock}));
  }
  return sum.sum();
}

Range whole_blocks(uint64_t size) { return {0, round_down(size, kBlock)}; }
Range tail_of(uint64_t size) { return {round_down(size, kBlock), size}; }
bool has_samples(const Fingerprint& fingerprint) {
  return fingerprint.depth == HashDepth::kSampled || fingerprint.size > kLargeFile;
}

Result<bool> samples_agree(const ReadableFile& file, const Fingerprint& before) {
  if (file.size() < before.size) return false;
  CR_ASSIGN(const uint64_t tail, hash_part(file, tail_of(before.size)));
  if (tail != before.tail || !has_samples(before)) return tail == before.tail;
  CR_ASSIGN(const uint64_t samples, hash_samples(file, before.size));
  return samples == before.samples;
}

// Fills in every field except `blocks`.
Result<Fingerprint> start_fingerprint(const ReadableFile& file, HashDepth depth) {
  Fingerprint fingerprint = fingerprint_from_status(file.status);
  fingerprint.depth = depth;
  CR_ASSIGN(fingerprint.tail, hash_part(file, tail_of(fingerprint.size)));
  if (has_samples(fingerprint)) {
    CR_ASSIGN(fingerprint.samples, hash_samples(file, fingerprint.size));
  }
  return fingerprint;
}

}  // namespace

Result<ReadableFile> open_readable(const String& path, Text name) {
  ReadableFile file{.name = String(name)};
  CR_ASSIGN(file.status, status_of(path));
  if (!S_ISREG(file.status.st_mode)) return failure(quote(name), " is not a regular file any more");
  CR_ASSIGN(file.fd, open_despite_mode(path, O_RDONLY | O_NONBLOCK));
  // Stat again, because NFS fetches the current size only when the file is opened.
  CR_ASSIGN(file.status, status_of(file.fd.get()));
  file.data = find_data(file.fd.get(), file.status);
  return file;
}

bool Fingerprint::has_dates_of(const FileStatus& status) const {
  return inode == status.st_ino && size == static_cast<uint64_t>(status.st_size) &&
         modified == to_nanoseconds(status.st_mtim) && changed == to_nanoseconds(status.st_ctim);
}

int64_t birth_time(const String& path) {
  struct statx status {};
  const bool is_known = sys(SYS_statx, AT_FDCWD, path.c_str(), 0, STATX_BTIME, &status) == 0 &&
                        (status.stx_mask & STATX_BTIME) != 0;
  return is_known ? status.stx_btime.tv_sec * kSecond + status.stx_btime.tv_nsec : 0;
}

bool Fingerprint::is_same_inode(const String& path, const FileStatus& status) const {
  if (status.st_ino != inode) return false;
  const int64_t found = birth_time(path);
  return born == 0 || found == 0 || found == born;
}

Fingerprint fingerprint_from_status(const FileStatus& status) {
  const int64_t changed = to_nanoseconds(status.st_ctim);
  return {.size = static_cast<uint64_t>(status.st_size),
          .inode = status.st_ino,
          .modified = to_nanoseconds(status.st_mtim),
          .changed = changed,
          .settled = read_clock(CLOCK_REALTIME) - changed > kTimestampResolution};
}

Result<uint64_t> hash_part(const ReadableFile& file, Range part) {
  BlockSum sum(file);
  CR_TRY(sum.add(part));
  return sum.sum();
}

Result<Fingerprint> take_fingerprint(const ReadableFile& file, HashDepth depth) {
  CR_ASSIGN(Fingerprint fingerprint, start_fingerprint(file, depth));
  if (depth == HashDepth::kWhole) {
    CR_ASSIGN(fingerprint.blocks, hash_part(file, whole_blocks(fingerprint.size)));
  }
  return fingerprint;
}

Result<Fingerprint> extend_fingerprint(const ReadableFile& file, const Fingerprint& earlier) {
  CR_ASSIGN(const bool only_grown, samples_agree(file, earlier));
  if (!only_grown || earlier.depth < HashDepth::kWhole || !has_samples(earlier)) {
    return take_fingerprint(file, HashDepth::kWhole);
  }
  log_debug("hashing only what was added to ", quote(file.name));
  CR_ASSIGN(Fingerprint fingerprint, start_fingerprint(file, HashDepth::kExtended));
  CR_ASSIGN(fingerprint.blocks,
            hash_part(file, {whole_blocks(earlier.size).end, whole_blocks(fingerprint.size).end}));
  fingerprint.blocks += earlier.blocks;
  return fingerprint;
}

Result<bool> has_unchanged_prefix(const ReadableFile& file, const Fingerprint& before) {
  if (before.depth == HashDepth::kSizeOnly) return file.size() >= before.size;
  CR_ASSIGN(const bool agree, samples_agree(file, before));
  if (!agree || before.depth == HashDepth::kSampled) return agree;
  // An extended sum may be stale if the job rewrote an older part. That must not cause a refusal
  // when the file has not changed since the checkpoint.
  if (before.depth == HashDepth::kExtended && before.has_dates_of(file.status)) return true;
  CR_ASSIGN(const uint64_t blocks, hash_part(file, whole_blocks(before.size)));
  return blocks == before.blocks;
}

}  // namespace cr
