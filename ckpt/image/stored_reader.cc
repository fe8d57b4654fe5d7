#include "ckpt/image/stored_reader.h"

#include <algorithm>

#include "ckpt/sys/forced.h"

namespace cr::storage {
namespace {

struct Reach {
  uint64_t longest_run;
  uint64_t widest_gap;  // Of bytes that are read in passing.
};

// A cached run should still be in the CPU's cache when it is hashed. A disk wants few requests.
constexpr Reach kCachedReach{kLargeBlockSize, 0};
constexpr Reach kDirectReach{kMiB, 256 * kKiB};

constexpr uint64_t kRoomToAlign = 2 * kDirectAlignment;
constexpr size_t kMostBlocksAhead = 128;

Reach reach_of(const StoredFile& file) { return file.direct.valid() ? kDirectReach : kCachedReach; }

Range stored_range(const Block& block) {
  return {block.position, block.position + block.stored_size};
}

ptrdiff_t count_within(Range range, std::span<const Block> blocks) {
  return std::count_if(blocks.begin(), blocks.end(),
                       [&](const Block& block) { return range.contains(stored_range(block)); });
}

// The cache does better for blocks that several processes share, and for those that many
// incremental saves have scattered.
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
  return kLargeBlockSize + reach_of(file).longest_run + 2 * kRoomToAlign;
}

StoredReader::StoredReader(const StoredFile& file, const Kernels& kernels,
                           std::span<uint8_t> workspace)
    : file_(file),
      kernels_(kernels),
      run_{workspace.data() + kLargeBlockSize + kRoomToAlign},
      stray_{workspace.data()} {}

Fault StoredReader::fetch(std::span<const Block> upcoming, ByteView& stored) {
  upcoming = upcoming.first(std::min(upcoming.size(), kMostBlocksAhead));
  const Block& block = upcoming[0];
  const Range wanted = stored_range(block);
  if (held(wanted).empty()) {
    const Range run = run_from(upcoming, reach_of(file_).longest_run);
    const bool strays = count_within(run, upcoming) < count_within(run_.held, upcoming);
    const Fault fault =
        strays ? fill(stray_, run_from(upcoming, kLargeBlockSize)) : fill(run_, run);
    if (fault) return fault;
  }
  stored = held(wanted);
  const Hash hash = kernels_.hash(stored.data(), stored.size());
  const bool intact = sums_agree(hash.low, block.checksum) &&
                      (block.codec != Codec::kStored || sums_agree(hash, block.hash));
  return intact ? Fault{} : damage_at(block.position);
}

Fault StoredReader::fetch_base(const PatchHeader& patch, ByteView& stored) {
  const Range wanted{patch.base_position, patch.base_position + patch.base_size};
  if (const Fault fault = held(wanted).empty() ? fill(stray_, wanted) : Fault{}) return fault;
  stored = held(wanted);
  const bool intact = sums_agree(checksum_of(kernels_, stored), patch.base_checksum);
  return intact ? Fault{} : damage_at(patch.base_position);
}

ByteView StoredReader::held(Range wanted) const {
  for (const Buffer* buffer : {&run_, &stray_}) {
    if (buffer->held.contains(wanted))
      return {buffer->bytes + (wanted.start - buffer->held.start), wanted.size()};
  }
  return {};
}

Range StoredReader::run_from(std::span<const Block> upcoming, uint64_t longest) const {
  const uint64_t widest_gap = reach_of(file_).widest_gap;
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

Fault StoredReader::fill(Buffer& buffer, Range wanted) const {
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
  // After a direct read has failed, this either works or finds out why.
  const Fault fault = read_unchecked({buffer.bytes, wanted.size()}, wanted.start);
  if (!fault) buffer.held = wanted;
  return fault;
}

Fault StoredReader::read_unchecked(std::span<uint8_t> into, uint64_t position) const {
  const long result = read_exactly(file_.fd, into, position);
  if (result == 0) return {};
  return {result == -ENODATA ? Fault::kTruncated : Fault::kImageUnreadable, result};
}

}  // namespace cr::storage
