// Tests reading and writing images with direct I/O.
#include "ckpt/image/io/direct_io.h"

#include <random>

#include "ckpt/image/io/appender.h"
#include "tests/unit/image_fixture.h"

namespace cr {
namespace {

constexpr const char* kFallbacks[] = {"direct-io", "direct-io,no-fallocate",
                                      "direct-io,direct-io-refused"};

class DirectIo : public Image {
 protected:
  std::string parent_directory() const override { return "/var/tmp/"; }

  void SetUp() override {
    Image::SetUp();
    set_forced("direct-io");
    const Fd file = must(open_file(path, O_RDWR | O_CREAT, 0600));
    if (!storage::open_for_direct_writing(file.get(), kLarge).valid()) {
      ASSERT_EQ(getenv("CI"), nullptr) << "CI lacks ext4 or XFS in /var/tmp";
      GTEST_SKIP() << "this host lacks ext4 or XFS in /var/tmp";
    }
  }

  bool is_cached() const {
    return storage::is_mostly_cached(must(open_file(path, O_RDONLY)).get());
  }

  // Blocks of odd sizes among those of whole pages.
  static Bytes mixture() {
    Bytes bytes(2 * kLarge);
    for (uint64_t piece = 0; piece < bytes.size() / kMiB; piece++) {
      fill({&bytes[piece * kMiB], kMiB}, static_cast<Filling>(1 + piece % 3), piece);
    }
    return bytes;
  }
};

TEST_F(DirectIo, PiecesOfAnySizeAreJoined) {
  std::mt19937_64 chance(1);
  const uint64_t sizes[] = {1, 100, kPageSize - 1, kPageSize, kPageSize + 1, 5 * kPageSize - 100};
  const Pages buffer = must(Pages::map(6 * kPageSize));
  for (int round = 0; round < 90; round++) {
    set_forced(kFallbacks[round % std::size(kFallbacks)]);
    Bytes expected = filled(sizes[chance() % std::size(sizes)], Filling::kNoise, chance());
    const Fd file = must(open_file(path, O_RDWR | O_TRUNC));
    put(0, expected);
    uint64_t end = expected.size();
    storage::Appender appender(file.get(), storage::open_for_direct_writing(file.get(), kLarge),
                               end, 32 * kMiB);
    for (uint64_t pieces = chance() % 8; pieces > 0; pieces--) {
      const std::span<uint8_t> piece = buffer.bytes().first(sizes[chance() % std::size(sizes)]);
      fill(piece, Filling::kNoise, chance());
      const uint64_t expected_position = expected.size();
      expected.insert(expected.end(), piece.begin(), piece.end());
      uint64_t position = 0;
      ASSERT_FALSE(appender.append(piece, position));
      ASSERT_EQ(position, expected_position);
    }
    ASSERT_FALSE(appender.finish());
    ASSERT_EQ(end, expected.size());
    ASSERT_TRUE(must(read_file(path)) == text_of(expected)) << "round " << round;
  }
}

TEST_F(DirectIo, FullAndIncrementalSavesComeBack) {
  Bytes bytes = mixture();
  for (const char* fallback : kFallbacks) {
    set_forced(fallback);
    fs::remove(path.c_str());
    for (uint64_t round = 0; round < 3; round++) {
      for (uint64_t at = round * kMiB; at < bytes.size(); at += 900 * kKiB) bytes[at]++;
      const WriteTotals totals = save(bytes, {.is_last_save = true});
      EXPECT_EQ(totals.incremental, round != 0);
      EXPECT_EQ(totals.image_bytes, file_size());
      EXPECT_TRUE(holds(bytes));
    }
    EXPECT_EQ(is_cached(), Text(fallback).ends_with("refused"));
  }
}

TEST_F(DirectIo, ASaveThatAsksForTheCacheNeverWritesDirectly) {
  const Bytes bytes = mixture();
  ImageWriter writer = must(ImageWriter::open(path, {}));
  writer.keep_in_cache();
  writer.add(whole(bytes));
  must(writer.commit({}));
  EXPECT_TRUE(is_cached() && holds(bytes));
  for (const char* fallback : {"direct-io", "direct-io,no-direct-io"}) {
    set_forced(fallback);
    fs::remove(path.c_str());
    save(bytes);
    EXPECT_EQ(is_cached(), Text(fallback).ends_with("no-direct-io"));
  }
}

TEST_F(DirectIo, ASmallSaveStaysInTheCache) {
  const Bytes bytes = mixture();
  set_forced("frequent-syncs");
  const WriteTotals totals = save(bytes);
  EXPECT_EQ(totals.image_bytes, file_size());
  EXPECT_TRUE(is_cached() && holds(bytes));
}

TEST_F(DirectIo, AVeryLargeSavePassesTheCache) {
  const Pages memory = must(Pages::map(4 * kGiB));
  fill(memory.bytes().first(kLarge), Filling::kNoise, 1);
  set_forced("frequent-syncs");
  ImageWriter writer = must(ImageWriter::open(path, {}));
  writer.add(whole(memory.bytes()));
  EXPECT_GT(must(writer.commit({})).image_bytes, kLarge);
  EXPECT_FALSE(is_cached());
  EXPECT_TRUE(must(ImageReader::open(path)).verify_all().ok());
}

// The kernel reports such an error once, so the final fsync() would succeed.
TEST_F(DirectIo, ASyncThatFailsOnTheWayFailsTheSave) {
  const Bytes old = filled(kMiB, Filling::kNoise), bytes = mixture();
  save(old);
  set_forced("frequent-syncs,sync-fails");
  {
    ImageWriter writer = must(ImageWriter::open(path, {}));
    writer.add(whole(bytes));
    EXPECT_REFUSAL(writer.commit({}), "cannot write the image");
  }
  EXPECT_TRUE(holds(old));
}

TEST_F(DirectIo, PatchesAreReadFromTheDisk) {
  Bytes bytes = mixture();
  set_forced("no-direct-io");
  const WriteTotals first = save(bytes);
  for (uint64_t at = 0; at < bytes.size(); at += 500 * kKiB) bytes[at]++;
  EXPECT_LT(save(bytes).written_bytes, first.written_bytes / 50);
  set_forced("direct-io");
  ASSERT_EQ(posix_fadvise(must(open_file(path, O_RDONLY)).get(), 0, 0, POSIX_FADV_DONTNEED), 0);
  EXPECT_TRUE(save(bytes, {.is_last_save = true}).incremental);
  EXPECT_TRUE(holds(bytes));
  EXPECT_FALSE(is_cached());
}

TEST_F(DirectIo, SharedOrScatteredBlocksAreReadThroughTheCache) {
  Bytes bytes = filled(kLarge, Filling::kNoise);
  ImageWriter writer = must(ImageWriter::open(path, {}));
  for (int process = 0; process < 2; process++) writer.add(whole(bytes));
  must(writer.commit({}));
  EXPECT_FALSE(is_cached());
  EXPECT_TRUE(holds(bytes) && is_cached());

  for (uint64_t at = 0; at < bytes.size(); at += 100 * kKiB) bytes[at]++;
  ASSERT_TRUE(save(bytes).incremental);
  ASSERT_EQ(posix_fadvise(must(open_file(path, O_RDONLY)).get(), 0, 0, POSIX_FADV_DONTNEED), 0);
  EXPECT_FALSE(is_cached());
  EXPECT_TRUE(holds(bytes) && is_cached());
}

TEST_F(DirectIo, AKillWouldLeaveLittleMoreThanWasWritten) {
  const Fd file = must(open_file(path, O_RDWR));
  const Pages buffer = must(Pages::map(kMiB + kPageSize));
  uint64_t end = 0, position = 0;
  storage::Appender appender(file.get(), storage::open_for_direct_writing(file.get(), kLarge), end,
                             32 * kMiB);
  while (end < kLarge) {
    ASSERT_FALSE(appender.append(buffer.bytes().first(kMiB), position));
    ASSERT_LE(file_size(), end + end / 2);
  }
}

TEST_F(DirectIo, DamageAndTruncationAreRefused) {
  save(mixture());
  const ImageReader image = must(ImageReader::open(path));
  flip(file_size() / 2);
  EXPECT_REFUSAL(image.verify_all(), "damaged");
  flip(file_size() / 2);
  fs::resize_file(path.c_str(), file_size() / 2);
  ASSERT_EQ(posix_fadvise(image.fd(), 0, 0, POSIX_FADV_DONTNEED), 0);
  EXPECT_FALSE(is_cached());
  EXPECT_REFUSAL(image.verify_all(), "truncated");
}

}  // namespace
}  // namespace cr
