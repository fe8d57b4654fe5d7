// Tests ImageWriter and ImageReader: round trips, damaged images and refusals.
#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>
#include <climits>

#include <fstream>
#include <random>

#include "ckpt/image/io/progress.h"
#include "ckpt/image/write/write_rate.h"
#include "ckpt/sys/log.h"
#include "tests/unit/image_fixture.h"

namespace cr {
namespace {

// Noise with patches of each filling, of which only some extents are to be saved.
struct Patchwork {
  Bytes memory;
  Bytes expected;
  Vector<Range> extents;

  explicit Patchwork(uint64_t seed) {
    std::mt19937_64 random(seed);
    const uint64_t unit = random() % 2 == 0 ? kPageSize : 1;
    const auto length = [&] { return round_up(random() % (1 << random() % 18), unit); };
    memory = filled(length() + length(), Filling::kNoise, seed);
    expected.resize(memory.size());
    for (uint64_t at = 0; at < memory.size();) {
      const Range patch{at, std::min<uint64_t>(at + length() + unit, memory.size())};
      at = patch.end;
      if (random() % 4 == 0) continue;
      const auto filling = static_cast<Filling>(random() % static_cast<int>(Filling::kCount));
      fill({&memory[patch.start], patch.size()}, filling, random() % 3);
      memcpy(&expected[patch.start], &memory[patch.start], patch.size());
      append_range(extents, patch);
    }
  }
};

void check_content(const ImageReader& image, ContentId content, Bytes expected, uint64_t seed) {
  RC_ASSERT(must(image.read_all(content)) == expected);
  RC_ASSERT(starts_with(loaded(image, content), expected));

  const Fd copy(memfd_create("copy", 0));
  RC_ASSERT(ftruncate(copy.get(), 5 + expected.size()) == 0);
  RC_ASSERT(image.copy_to(content, copy.get(), 5, "copy").ok());
  Bytes copied(expected.size());
  RC_ASSERT(must(read_at(copy.get(), copied, 5, "copy")) == expected.size());
  RC_ASSERT(copied == expected);
  RC_ASSERT(image.matches(content, copy.get(), 5));
  if (expected.empty()) return;

  const uint64_t start = seed % expected.size();
  Bytes part((seed >> 20) % (expected.size() - start + 1), 0xff);
  RC_ASSERT(image.read(content, start, part).ok());
  RC_ASSERT(std::equal(part.begin(), part.end(), expected.begin() + start));
  expected[start] ^= 1;
  RC_ASSERT(write_at(copy.get(), {&expected[start], 1}, 5 + start, "").ok());
  RC_ASSERT(!image.matches(content, copy.get(), 5));
}

TEST_F(Image, AnyContentsComeBack) {
  const Fd own_memory = must(open_file("/proc/self/mem", O_RDONLY));
  const auto property = [&](const std::vector<uint64_t>& seeds, const std::string& record) {
    const int level = *rc::gen::element(kCompressionAuto, kCompressionAuto, kCompressionNone, 1, 7);
    set_forced(*rc::gen::element<const char*>("", "no-avx2", "large-blocks"));
    ImageWriter writer = must(ImageWriter::open(path, {.compression = level}));
    std::vector<Patchwork> contents(seeds.begin(), seeds.end());
    for (const Patchwork& content : contents) {
      writer.add({content.memory.size(), content.extents, *rc::gen::element(-1, own_memory.get()),
                  address_of(content.memory.data())});
      if (*rc::gen::inRange(0, 4) == 0) RC_ASSERT(writer.flush().ok());
    }
    must(writer.commit(bytes_of(record)));

    set_forced(*rc::gen::element<const char*>("", "no-avx2", "no-prefault"));
    const ImageReader image = must(ImageReader::open(path));
    RC_ASSERT(text_of(image.record()) == record);
    RC_ASSERT(image.content_count() == contents.size());
    RC_ASSERT(image.verify_all().ok());
    for (size_t i = 0; i < seeds.size(); i++) {
      check_content(image, i + 1, contents[i].expected, seeds[i]);
    }
  };
  const rc::detail::TestParams parameters{.seed = 1, .maxSuccess = 60, .maxSize = 16};
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata{}, parameters);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << message.str();
}

TEST_F(Image, LargeContentsComeBackWithAndWithoutThreads) {
  Bytes bytes(kLarge);
  for (uint64_t piece = 0; piece < kLarge / kMiB; piece++) {
    fill({&bytes[piece * kMiB], kMiB}, static_cast<Filling>(piece / 4), piece);
  }
  for (const char* fallback : {"", "large-blocks", "no-worker-threads,no-huge-pages"}) {
    set_forced(fallback);
    fs::remove(path.c_str());
    save(bytes);
    EXPECT_TRUE(holds(bytes));
    EXPECT_EQ(must(list_numbered("/proc/self/task")).size(), 1U);
  }
}

TEST_F(Image, EachKindOfDataGetsItsCodec) {
  const auto ratio = [&](Filling filling, int level) {
    const WriteTotals totals = save(filled(kMiB, filling), {.compression = level});
    return static_cast<double>(totals.image_bytes) / kMiB;
  };
  EXPECT_LT(ratio(Filling::kNoise, kCompressionAuto), 1.002);
  EXPECT_LT(ratio(Filling::kText, kCompressionAuto), 0.45);
  EXPECT_LT(ratio(Filling::kDoubles, kCompressionAuto), 0.55);
  EXPECT_LT(ratio(Filling::kDoubles, 19), 0.55);
  EXPECT_GT(ratio(Filling::kDoubles, kCompressionNone), 1);
}

TEST_F(Image, OnAFastDiskOnlyDataThatIsSlowToCompressIsLeftAsItIs) {
  set_forced("fast-disk");
  const Bytes text = filled(8 * kMiB, Filling::kText);
  EXPECT_GT(save(text).image_bytes, 7 * kMiB);
  EXPECT_TRUE(holds(text));
  fs::remove(path.c_str());
  EXPECT_LT(save(filled(8 * kMiB, Filling::kDoubles)).image_bytes, 5 * kMiB);
}

TEST(WriteRate, IsComparedWithZstdOnAllCpus) {
  const storage::WriteRate rate{.may_skip_zstd = true, .start_time = kSecond, .cpus = 2};
  EXPECT_TRUE(rate.outruns_zstd(0, kSecond + kMillisecond));
  EXPECT_TRUE(rate.outruns_zstd(700 * kMiB, 2 * kSecond));
  EXPECT_FALSE(rate.outruns_zstd(500 * kMiB, 2 * kSecond));
}

TEST(WriteRate, ZstdIsKeptForASmallPassAFullDiskAndMemory) {
  const Fd here = must(open_file(".", O_RDONLY));
  EXPECT_FALSE(storage::WriteRate::start(here.get(), kMiB).outruns_zstd(kMiB, 0));
  EXPECT_FALSE(storage::WriteRate::start(here.get(), uint64_t{1} << 60).outruns_zstd(kMiB, 0));
  const Fd memory(memfd_create("image", MFD_CLOEXEC));
  EXPECT_FALSE(storage::WriteRate::start(memory.get(), kGiB).outruns_zstd(kMiB, 0));
}

TEST_F(Image, ASmallImageInheritsNoDamage) {
  const Bytes bytes = filled(kMiB, Filling::kText);
  const WriteTotals first = save(bytes);
  flip_unnoticed(first.image_bytes / 2);
  save(bytes);
  EXPECT_TRUE(holds(bytes));
  EXPECT_EQ(file_size(), first.image_bytes);
}

TEST_F(Image, ZeroPagesAreNeitherStoredNorTouched) {
  Bytes bytes(4 * kMiB);
  bytes[5 * kPageSize] = bytes[7 * kPageSize + 9] = bytes[8 * kPageSize] = 1;
  save(bytes);
  const ImageReader image = must(ImageReader::open(path));
  EXPECT_EQ(image.extents(1),
            (Vector<Range>{{5 * kPageSize, 6 * kPageSize}, {7 * kPageSize, 9 * kPageSize}}));
  const Pages memory = loaded(image, 1);
  Bytes resident(bytes.size() / kPageSize);
  ASSERT_EQ(mincore(memory.data(), bytes.size(), resident.data()), 0);
  EXPECT_EQ(std::count(resident.begin(), resident.end(), 1), 3);
}

TEST_F(Image, ATerabyteOfHolesCostsNothing) {
  const Bytes page = filled(kPageSize, Filling::kNoise);
  const uint64_t size = 1024 * kGiB, last = size - kPageSize;
  ImageWriter writer = must(ImageWriter::open(path, {}));
  writer.add({.size = size, .extents = {{last, size}}, .base = address_of(page.data()) - last});
  EXPECT_LT(must(writer.commit({})).image_bytes, 2 * kPageSize);
  const ImageReader image = must(ImageReader::open(path));
  Bytes read(kPageSize);
  EXPECT_TRUE(image.read(1, last, read).ok() && read == page);
  EXPECT_REFUSAL(image.read_all(1), "beyond the limit");
  EXPECT_REFUSAL(image.read(1, last + 1, read), "beyond the end");
  EXPECT_REFUSAL(image.read(1, UINT64_MAX, read), "beyond the end");
  EXPECT_REFUSAL(image.read_all(2), "does not have");
  EXPECT_REFUSAL(image.read_all(kNoContent), "does not have");
}

TEST_F(Image, EqualContentsAreStoredOnce) {
  const Bytes library = filled(kMiB, Filling::kNoise);
  ImageWriter writer = must(ImageWriter::open(path, {}));
  for (int process = 0; process < 8; process++) {
    writer.add(whole(library));
    ASSERT_TRUE(process % 3 != 0 || writer.flush().ok());
  }
  EXPECT_LT(must(writer.commit({})).image_bytes, kMiB + kMiB / 50);
  EXPECT_EQ(must(must(ImageReader::open(path)).read_all(8)), library);
}

TEST_F(Image, EveryFlippedBitIsRefused) {
  const Vector<ContentId> contents = save_small_mixture();
  for (uint64_t position = 0; position < file_size(); position++) {
    flip(position, position % 8);
    EXPECT_REFUSAL(verify(), "damaged") << position;
    const auto image = ImageReader::open(path);
    EXPECT_FALSE(image.ok() && image->verify(contents).ok()) << position;
    flip(position, position % 8);
  }
  EXPECT_EQ(refusal(verify()), "");
}

TEST_F(Image, DamageStopsALoad) {
  for (Filling filling : {Filling::kNoise, Filling::kDoubles}) {
    save(filled(kMiB, filling));
    flip(file_size() / 2);
    const Pages memory = must(Pages::map(kMiB));
    const Destination destination{1, memory.data()};
    EXPECT_REFUSAL(must(ImageReader::open(path)).load({&destination, 1}), "fails its checksum");
  }
}

TEST_F(Image, EveryTruncationIsRefused) {
  save_small_mixture();
  for (uint64_t size = file_size(); size-- > 0;) {
    fs::resize_file(path.c_str(), size);
    EXPECT_REFUSAL(ImageReader::open(path), "truncated") << size;
  }
}

TEST_F(Image, OtherFilesAreRefusedAndNeverReplaced) {
  std::ofstream(path.c_str()) << "#!/bin/sh\n";
  EXPECT_REFUSAL(verify(), "not a ckpt image");
  fs::remove(path.c_str());
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_REFUSAL(verify(), "not a regular file");
  EXPECT_REFUSAL(ImageWriter::open(path, {}), "not a regular file");
  EXPECT_REFUSAL(ImageReader::open(directory.c_str()), "a directory");
  EXPECT_REFUSAL(ImageWriter::open(directory.c_str(), {}), "a directory");
  EXPECT_REFUSAL(ImageWriter::open((directory / "no/such").c_str(), {}), "No such file");
}

TEST_F(Image, ForgedTablesAreRefused) {
  using Index = storage::Index;
  const std::pair<void (*)(Index&), const char*> forgeries[] = {
      {[](Index& i) { i.header.version++; }, "has a newer format"},
      {[](Index& i) { i.header.machine = 183; }, "ELF machine 183"},
      {[](Index& i) { i.header.page_size = 65536; }, "pages of 64"},
      {[](Index& i) { i.header.required_features = 1 << 9; }, "lacks: feature 9"},
      {[](Index& i) { i.header.block_count = UINT32_MAX; }, "beyond the limits"},
      {[](Index& i) { i.header.content_count = UINT32_MAX; }, "beyond the limits"},
      {[](Index& i) { i.header.content_count = 0; }, "malformed"},
      {[](Index& i) { i.header.tables_position = UINT64_MAX; }, "malformed"},
      {[](Index& i) { i.contents.back().size = 1024 * kGiB; }, "beyond the limits"},
      {[](Index& i) { i.contents[0].size = UINT64_MAX; }, "malformed"},
      {[](Index& i) { i.contents[0].block_size = 0; }, "malformed"},
      {[](Index& i) { i.contents[0].block_count++; }, "malformed"},
      {[](Index& i) { i.blocks[0].number = 1; }, "malformed"},
      {[](Index& i) { i.blocks[0].pages = 3; }, "malformed"},
      {[](Index& i) { i.blocks[0].position = UINT64_MAX; }, "malformed"},
      {[](Index& i) { i.blocks[1].stored_size = 2000; }, "malformed"},
      {[](Index& i) { i.blocks[1].codec = storage::Codec::kSplit; }, "malformed"},
      {[](Index& i) { i.blocks[1].codec = storage::Codec::kPatch; }, "malformed"},
      {[](Index& i) { i.blocks[1].whole_kib = 1; }, "malformed"},
      {[](Index& i) { i.blocks[2].hash.high++; }, "fails its checksum"},
      {[](Index& i) { i.blocks[2].share_storage_of(i.blocks[1]); }, "fails its checksum"},
  };
  for (const auto& [change, cause] : forgeries) {
    save_small_mixture();
    forge(change);
    EXPECT_REFUSAL(verify(), cause);
  }
}

TEST_F(Image, AnUnknownFeatureIsRefusedByTheNameThatTheRecordGivesIt) {
  const Text field = "\xc9\x01\x0c\x02\x09\x05\x08teleport";  // 100: {1: 9, 2: "teleport"}
  must(must(ImageWriter::open(path, {})).commit(bytes_of(field)));
  forge([](storage::Index& index) { index.header.required_features = 1 << 9; });
  EXPECT_REFUSAL(verify(), "lacks: 'teleport'");
}

TEST_F(Image, TheLargestCountsInASparseFileAreRefusedAtOnce) {
  save_small_mixture();
  forge([](storage::Index& index) {
    index.contents.back().block_count += storage::kMaxBlocks - index.header.block_count;
    index.header.block_count = storage::kMaxBlocks;
  });
  fs::resize_file(path.c_str(), 64 * kGiB);
  EXPECT_FALSE(verify().ok());
}

TEST_F(Image, LinksAreFollowedToTheImageButNotFromTheTemporaryName) {
  const fs::path victim = directory / "victim";
  std::ofstream(victim) << "kept";
  fs::create_directory(directory / "scratch");
  fs::create_symlink("scratch/real.ckpt", path.c_str());
  fs::create_symlink(victim, directory / "scratch/real.ckpt.partial");
  const mode_t mask = umask(0777);
  save(bytes_of("data"));
  umask(mask);
  EXPECT_TRUE(fs::is_symlink(path.c_str()) && holds(bytes_of("data")));
  EXPECT_EQ(must(status_of(path)).st_mode, S_IFREG | 0600U);
  EXPECT_EQ(fs::file_size(victim), 4U);
}

TEST_F(Image, LeftoversGoAndTheLongestNameWorks) {
  path = (directory / std::string(NAME_MAX, 'n')).c_str();
  std::ofstream(storage::temporary_name(path).c_str()) << std::string(9999, 'x');
  EXPECT_EQ(file_count(), 1);
  const WriteTotals totals = save(bytes_of("data"));
  EXPECT_EQ(totals.image_bytes, file_size());
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Image, AWriterHoldsItsLockAndLeavesNothingWhenDropped) {
  save(bytes_of("old"));
  {
    ImageWriter writer = must(ImageWriter::open(path, {}));
    const Fd rival = must(open_file(storage::temporary_name(path), O_RDWR));
    EXPECT_NE(flock(rival.get(), LOCK_EX | LOCK_NB), 0);
    writer.add(filled(kMiB, Filling::kNoise));
    EXPECT_TRUE(writer.flush().ok());
  }
  EXPECT_TRUE(holds(bytes_of("old")));
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Image, AShortSourceFailsTheSaveForGood) {
  const Fd empty(memfd_create("empty", 0));
  ImageWriter writer = must(ImageWriter::open(path, {}));
  writer.add({.size = 10, .extents = {{0, 10}}, .fd = empty.get()});
  EXPECT_REFUSAL(writer.flush(), "shrank");
  EXPECT_FALSE(writer.commit({}).ok());
}

TEST_F(Image, OnlyASlowSaveDrawsItsProgressAndThenWipesIt) {
  const Fd terminal(posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK));
  ASSERT_EQ(unlockpt(terminal.get()), 0);
  const Fd screen = must(open_file(ptsname(terminal.get()), O_WRONLY | O_NOCTTY));
  static int64_t delay;
  const auto drawn_after = [&](int64_t time) {
    delay = time;
    set_log_descriptor(screen.get());
    save(bytes_of("data"), {.abandoned = [] { return sleep_for(std::exchange(delay, 0)), false; }});
    set_log_descriptor(STDERR_FILENO);
    std::string drawn;
    for (char letter = 0; read(terminal.get(), &letter, 1) == 1;) drawn += letter;
    return drawn;
  };
  const std::string slow = drawn_after(kSecond);
  EXPECT_TRUE(slow.starts_with("\rckpt: saving [####") && slow.ends_with(" left\x1b[K\r\x1b[K"))
      << slow;
  EXPECT_EQ(drawn_after(0), "");
}

TEST_F(Image, LoadingLeavesNoAdviceOnTheMapping) {
  save(filled(3 * kHugePageSize, Filling::kNoise));
  const Pages memory = loaded(must(ImageReader::open(path)), 1);
  EXPECT_EQ(must(read_file("/proc/self/smaps")).find(" hg"), String::npos);
}

TEST_F(Image, ASaveBeyondTheBoundOnDirtyPagesComesBack) {
  const Bytes bytes = filled(2 * kLarge, Filling::kNoise);
  for (const char* fallback : {"", "no-sync-file-range"}) {
    set_forced(fallback);
    fs::remove(path.c_str());
    save(bytes);
    EXPECT_TRUE(holds(bytes));
  }
}

TEST(Progress, ShowsRateAndTimeLeft) {
  EXPECT_EQ(storage::progress_line("saving", 2 * kGiB, 8 * kGiB, kSecond),
            cat("ckpt: saving [#####---------------] 25%  ", human_size(2 * kGiB), "/s  ",
                human_duration(3 * kSecond), " left"));
}

}  // namespace
}  // namespace cr
