#include "ckpt/image/read/stored_reader.h"

#include <algorithm>

#include "ckpt/sys/forced.h"

namespace cr::storage {
namespace {

struct ReadAheadLimits {
  uint64_t longest_run;
  uint64_t widest_gap;  // The most unwanted bytes between two blocks that one read may cover.
};

// A read from the page cache should be small enough to be still in the CPU's cache when it is
// hashed. Direct reads should be few and large.
constexpr ReadAheadLimits kCachedReadAhead{kLargeBlockSize, 0};
constexpr ReadAheadLimits kDirectReadAhead{kMiB, 256 * kKiB};

constexpr uint64_t kAlignmentSlack = 2 * kDirectAlignment;
constexpr size_t kMaxBlocksAhead = 128;

ReadAheadLimits read_ahead_limits(const StoredFile& file) {
  return file.direct.valid() ? kDirectReadAhead : kCachedReadAhead;
}

Range stored_range(const Block& block) {
  return {block.position, block.position + block.stored_size};
}

ptrdiff_t count_within(Range range, std::span<const Block> blocks) {
  return std::count_if(blocks.begin(), blocks.end(),
                       [&](const Block& block) { return range.contains(stored_range(block)); });
}

// Whether few blocks share their stored bytes, and most follow each other in the file. Direct I/O
// pays only then. The page cache is faster for blocks that several processes share, and for blocks
// that many incremental saves have scattered.
bool are_read_once_and_in_order(std::span<const Block> blocks, uint64_t file_size) {
  uint64_t bytes = 0, end = 0;
  size_t count = 0, jumps = 0;
  for (const Block& block : blocks) {
    if (block.stored_size == 0) continue;
    count++;
    bytes += block.stored_size;
    jumps += block.position != std::exchange(end, stored_range(block).end) ? 1 : 0;
  }
  return bytes <= file_size + file_size / 4 && jumps <= count / 5;
}

}  // namespace

StoredFile::StoredFile(int cached_fd, std::span<const Block> blocks, uint64_t bytes_to_read)
    : fd(cached_fd), direct(open_for_direct_reading(cached_fd, bytes_to_read)) {
  if (direct.valid() && !are_read_once_and_in_order(blocks, status_of(fd).value_or({}).st_size))
    direct.close();
}

size_t StoredReader::workspace_size(const StoredFile& file) {
  return kLargeBlockSize + read_ahead_limits(file).longest_run + 2 * kAlignmentSlack;
}

StoredReader::StoredReader(const StoredFile& file, const SimdOps& simd,
                           std::span<uint8_t> workspace)
    : file_(file),
      simd_(simd),
      run_{workspace.data() + kLargeBlockSize + kAlignmentSlack},
      side_{workspace.data()} {}

WorkerError StoredReader::fetch(std::span<const Block> upcoming, ByteView& stored) {
  upcoming = upcoming.first(std::min(upcoming.size(), kMaxBlocksAhead));
  const Block& block = upcoming[0];
  const Range wanted = stored_range(block);
  if (held(wanted).empty()) {
    const Range run = run_from(upcoming, read_ahead_limits(file_).longest_run);
    const bool is_off_run = count_within(run, upcoming) < count_within(run_.held, upcoming);
    const WorkerError error =
        is_off_run ? fill(side_, run_from(upcoming, kLargeBlockSize)) : fill(run_, run);
    if (error) return error;
  }
  stored = held(wanted);
  const Hash hash = simd_.hash(stored.data(), stored.size());
  const bool intact = checksums_match(hash.low, block.checksum) &&
                      (block.codec != Codec::kStored || checksums_match(hash, block.hash));
  return intact ? WorkerError{} : damage_at(block.position);
}

WorkerError StoredReader::fetch_base(const PatchHeader& patch, ByteView& stored) {
  const Range wanted{patch.base_position, patch.base_position + patch.base_size};
  if (const WorkerError error = held(wanted).empty() ? fill(side_, wanted) : WorkerError{})
    return error;
  stored = held(wanted);
  const bool intact = checksums_match(checksum_of(simd_, stored), patch.base_checksum);
  return intact ? WorkerError{} : damage_at(patch.base_position);
}

ByteView StoredReader::held(Range wanted) const {
  for (const Buffer* buffer : {&run_, &side_}) {
    if (buffer->held.contains(wanted))
      return {buffer->bytes + (wanted.start - buffer->held.start), wanted.size()};
  }
  return {};
}

Range StoredReader::run_from(std::span<const Block> upcoming, uint64_t longest) const {
  const uint64_t widest_gap = read_ahead_limits(file_).widest_gap;
  Range run = stored_range(upcoming[0]);
  for (const Block& block : upcoming) {
    const Range next = stored_range(block);
    if (!next.empty() && next.start >= run.end && next.start - run.end <= widest_gap &&
        next.end - run.start <= longest) {
      run.end = next.end;
    }
  }
  return run;
}

WorkerError StoredReader::fill(Buffer& buffer, Range wanted) const {
  buffer.held = {};
  if (is_direct() && !forced("direct-io-refused")) {
    const uint64_t start = round_down(wanted.start, kDirectAlignment);
    const long got = sys_retry(SYS_pread64, file_.direct.get(), buffer.bytes,
                               round_up(wanted.end, kDirectAlignment) - start, start);
    if (got >= static_cast<long>(wanted.end - start)) {
      buffer.held = {start, wanted.end};
      return {};
    }
  }
  // If a direct read has failed, this read either succeeds or gives the error to report.
  const WorkerError error = read_unchecked({buffer.bytes, wanted.size()}, wanted.start);
  if (!error) buffer.held = wanted;
  return error;
}

WorkerError StoredReader::read_unchecked(std::span<uint8_t> into, uint64_t position) const {
  const long result = read_exactly(file_.fd, into, position);
  if (result == 0) return {};
  return {result == -ENODATA ? WorkerError::kTruncated : WorkerError::kImageUnreadable, result};
}

}  // namespace cr::storage
