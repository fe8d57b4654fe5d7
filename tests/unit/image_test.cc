// Round trips, damage and incremental saves through the writer and the reader.
#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <sys/file.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>

#include "ckpt/image/effort.h"
#include "ckpt/image/progress.h"
#include "ckpt/image/reader.h"
#include "ckpt/image/writer.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/function_ref.h"
#include "ckpt/sys/log.h"
#include "ckpt/sys/pages.h"

namespace cr {
namespace {

namespace fs = std::filesystem;
using storage::Header;

constexpr uint64_t kLarge = 20 * kMiB;  // Enough for threads and for appending.

enum class Filling : uint8_t { kZeros, kNoise, kText, kDoubles, kRepeats, kCount };

void fill(std::span<uint8_t> bytes, Filling filling, uint64_t seed) {
  uint64_t state = seed * 0x9e3779b97f4a7c15U + 1;
  uint8_t* const out = bytes.data();
  for (size_t at = 0, size = bytes.size(); at < size; at += sizeof state) {
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    uint64_t word = filling == Filling::kNoise ? state : 0;
    if (filling == Filling::kText) word = (state & 0x0303030303030303U) + 0x6161616161616161U;
    if (filling == Filling::kRepeats) word = 0x0102030405060708U;
    if (filling == Filling::kDoubles) {
      word = std::bit_cast<uint64_t>(2 + std::sin(static_cast<double>(at + seed % 1000) * 1e-6));
    }
    memcpy(out + at, &word, size - at < sizeof word ? size - at : sizeof word);
  }
}

Bytes filled(size_t size, Filling filling, uint64_t seed = 1) {
  Bytes bytes(size);
  fill(bytes, filling, seed);
  return bytes;
}

ContentSource whole(ByteView bytes) {
  return {.size = bytes.size(), .extents = {{0, bytes.size()}}, .base = address_of(bytes.data())};
}

template <class T>
T must(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.error().message.c_str());
  return std::move(*result);
}

std::string refusal(const Status& status) {
  return status.ok() ? "" : status.error().message.c_str();
}

#define EXPECT_REFUSAL(status, words) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, refusal(status))

Pages loaded(const ImageReader& image, ContentId content) {
  Pages memory = must(Pages::map(image.info(content).size + 1));
  const Destination destination{content, memory.data()};
  EXPECT_EQ(refusal(image.load({&destination, 1})), "");
  return memory;
}

bool starts_with(const Pages& memory, ByteView bytes) {
  return bytes.empty() || memcmp(memory.data(), bytes.data(), bytes.size()) == 0;
}

class Image : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = (fs::exists("/dev/shm") ? "/dev/shm/" : testing::TempDir()) + "ckpt-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    directory = name;
    path = (directory / "job.ckpt").c_str();
  }

  void TearDown() override {
    set_forced("");
    fs::remove_all(directory);
  }

  WriteTotals save(ByteView bytes, const WriterOptions& options = {}) {
    ImageWriter writer = must(ImageWriter::open(path, options));
    writer.add(whole(bytes));
    return must(writer.commit(bytes_of("record")));
  }

  bool holds(ByteView bytes) const {
    const ImageReader image = must(ImageReader::open(path));
    return image.info(1).size == bytes.size() && starts_with(loaded(image, 1), bytes);
  }

  Status verify() const {
    CR_ASSIGN(const ImageReader image, ImageReader::open(path));
    return image.verify_all();
  }

  void put(uint64_t position, ByteView bytes) const {
    ASSERT_TRUE(write_at(must(open_file(path, O_WRONLY)).get(), bytes, position, "").ok());
  }

  void flip(uint64_t position, unsigned bit = 0) const {
    uint8_t byte = 0;
    must(read_at(must(open_file(path, O_RDONLY)).get(), {&byte, 1}, position, ""));
    byte ^= 1U << bit;
    put(position, {&byte, 1});
  }

  // As a failing disk would do it.
  void flip_unnoticed(uint64_t position) const {
    const auto time = fs::last_write_time(path.c_str());
    flip(position);
    fs::last_write_time(path.c_str(), time);
  }

  // Changes the header or the tables, and makes their checksums right again.
  void forge(FunctionRef<void(storage::Index&)> change) const {
    const auto kernels = storage::kernels_for_this_cpu();
    const Fd file = must(open_file(path, O_RDONLY));
    const Header header = must(storage::read_header(file.get(), path, kernels));
    auto index = must(storage::read_index(file.get(), path, header, kernels));
    change(index);
    const ByteView contents = storage::stored_form(index.contents.data(), index.contents.size());
    const ByteView blocks = storage::stored_form(index.blocks.data(), index.blocks.size());
    index.header.contents_checksum = checksum_of(kernels, contents);
    index.header.blocks_checksum = checksum_of(kernels, blocks);
    index.header.checksum = checksum_of(kernels, index.header);
    put(0, storage::stored_form(&index.header, 1));
    put(header.tables_position, contents);
    put(header.tables_position + contents.size(), blocks);
  }

  // One block for each codec.
  Vector<ContentId> save_small_mixture() {
    ImageWriter writer = must(ImageWriter::open(path, {}));
    Vector<ContentId> contents{writer.add(filled(300, Filling::kNoise)),
                               writer.add(filled(1001, Filling::kText)),
                               writer.add(filled(2048, Filling::kDoubles))};
    must(writer.commit(bytes_of("record")));
    return contents;
  }

  uint64_t file_size() const { return fs::file_size(path.c_str()); }
  long file_count() const { return std::distance(fs::directory_iterator(directory), {}); }

  fs::path directory;
  String path;
};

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
      {[](Index& i) { i.blocks[2].hash.high++; }, "fails its checksum"},
      {[](Index& i) { i.blocks[2].share_storage_of(i.blocks[1]); }, "fails its checksum"},
  };
  for (const auto& [change, cause] : forgeries) {
    save_small_mixture();
    forge(change);
    EXPECT_REFUSAL(verify(), cause);
  }
}

TEST_F(Image, TheLargestCountsInASparseFileAreRefusedAtOnce) {
  save_small_mixture();
  forge([](storage::Index& index) {
    index.contents.back().block_count += storage::kMostBlocks - index.header.block_count;
    index.header.block_count = storage::kMostBlocks;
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

class Incremental : public Image {
 protected:
  void SetUp() override {
    Image::SetUp();
    first = save(bytes);
  }

  void change(uint64_t start, uint64_t size) {
    fill({&bytes[start], size}, Filling::kNoise, ++seed);
  }

  Bytes bytes = filled(kLarge, Filling::kNoise);
  WriteTotals first;
  uint64_t seed = 1;
};

TEST_F(Incremental, ScatteredChangesAreCheap) {
  for (uint64_t at = 0; at < kLarge; at += 100 * kPageSize) change(at, 8);
  const WriteTotals second = save(bytes);
  EXPECT_TRUE(second.incremental && !first.incremental);
  EXPECT_LT(second.written_bytes, first.written_bytes / 10);
  EXPECT_EQ(second.image_bytes, file_size());
  EXPECT_TRUE(holds(bytes));
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Incremental, TheFileIsCompactedBeforeItDoubles) {
  int full_saves = 0;
  for (int round = 0; round < 10; round++) {
    change(round * kMiB, 4 * kMiB);
    full_saves += save(bytes).incremental ? 0 : 1;
    ASSERT_LT(file_size(), 2 * first.image_bytes);
    ASSERT_TRUE(holds(bytes));
  }
  EXPECT_EQ(full_saves, 2);
}

TEST_F(Incremental, BlocksOfEarlyFlushesMoveToWhereTheSaveEnds) {
  for (const uint64_t early : {kMiB, kLarge - kMiB}) {
    for (int round = 0; round < 4; round++) {
      change(0, 7 * kMiB);
      ImageWriter writer = must(ImageWriter::open(path, {}));
      writer.add(whole(std::span(bytes).first(early)));
      ASSERT_TRUE(writer.flush().ok());
      writer.add(whole(std::span(bytes).subspan(early)));
      const WriteTotals totals = must(writer.commit({}));
      EXPECT_EQ(totals.incremental, (round + (early == kMiB ? 1 : 5)) % 3 != 0);
      EXPECT_EQ(totals.image_bytes, file_size());
      const ImageReader image = must(ImageReader::open(path));
      EXPECT_TRUE(starts_with(loaded(image, 1), std::span(bytes).first(early)));
      EXPECT_TRUE(starts_with(loaded(image, 2), std::span(bytes).subspan(early)));
    }
  }
}

TEST_F(Incremental, MostlyNewDataOrAnotherLevelGetsAFullSave) {
  change(0, 15 * kMiB);
  EXPECT_FALSE(save(bytes).incremental);
  EXPECT_FALSE(save(bytes, {.compression = kCompressionNone}).incremental);
  EXPECT_FALSE(save(std::span(bytes).first(kMiB), {.compression = kCompressionNone}).incremental);
}

TEST_F(Incremental, ASecondLinkKeepsItsGeneration) {
  fs::create_hard_link(path.c_str(), directory / "kept");
  change(0, kMiB);
  EXPECT_FALSE(save(bytes).incremental);
  EXPECT_EQ(fs::file_size(directory / "kept"), first.image_bytes);
}

TEST_F(Incremental, AnImageThatIsMovedAwayMeanwhileIsReplaced) {
  const Bytes old = bytes;
  change(0, kMiB);
  {
    ImageWriter writer = must(ImageWriter::open(path, {}));
    writer.add(whole(bytes));
    ASSERT_TRUE(writer.flush().ok());
    fs::rename(path.c_str(), directory / "kept");
    must(writer.commit({}));
  }
  EXPECT_TRUE(holds(bytes));
  path = (directory / "kept").c_str();
  EXPECT_TRUE(holds(old));
}

TEST_F(Incremental, AnAbandonedSaveCutsItsTailOff) {
  static bool give_up;
  give_up = false;
  const Bytes old = bytes;
  change(0, kMiB);
  {
    ImageWriter writer = must(ImageWriter::open(path, {.abandoned = [] { return give_up; }}));
    writer.add(whole(bytes));
    ASSERT_TRUE(writer.flush().ok());
    EXPECT_GT(file_size(), first.image_bytes);
    EXPECT_TRUE(holds(old));  // As a kill would leave it.
    give_up = true;
    EXPECT_REFUSAL(writer.commit({}), "given up");
  }
  EXPECT_EQ(file_size(), first.image_bytes);
  EXPECT_TRUE(holds(old));
  EXPECT_TRUE(save(bytes).incremental);
}

TEST_F(Incremental, ADamagedGenerationDoesNotGiveWayToAnOlderOne) {
  change(0, kMiB);
  ASSERT_TRUE(save(bytes).incremental);
  for (uint64_t position : {uint64_t{24}, first.image_bytes, file_size() - 1}) {
    flip(position);
    EXPECT_REFUSAL(verify(), "damaged");
    flip(position);
  }
  fs::resize_file(path.c_str(), first.image_bytes);
  EXPECT_REFUSAL(verify(), "truncated");
}

TEST_F(Incremental, AFileThatWasWrittenToIsNotBuiltOn) {
  flip(kLarge / 2);
  EXPECT_FALSE(save(bytes).incremental);
  EXPECT_TRUE(holds(bytes));
}

TEST_F(Incremental, AJobsLastSaveMendsSilentDamageAtOnce) {
  flip_unnoticed(kLarge / 2);
  EXPECT_TRUE(save(bytes, {.is_last_save = true}).incremental);
  EXPECT_TRUE(holds(bytes));
}

TEST_F(Incremental, AnImageThatIsOverwrittenMeanwhileFailsTheSave) {
  ImageWriter writer = must(ImageWriter::open(path, {}));
  writer.add(whole(bytes));
  ASSERT_TRUE(writer.flush().ok());
  std::ofstream(path.c_str()) << "another file";
  EXPECT_REFUSAL(writer.commit({}), "overwritten");
}

TEST_F(Incremental, SilentDamageIsMendedWithin32Saves) {
  flip_unnoticed(kLarge / 2);
  for (int round = 0; round < 32 && !verify().ok(); round++) save(bytes);
  EXPECT_TRUE(holds(bytes));
}

TEST(Effort, FollowsTheSpeedOfStorage) {
  using storage::Effort;
  storage::EffortGauge gauge(2, 0);
  int64_t now = 0;
  const auto effort_after_two_seconds = [&](uint64_t bytes_per_second, int busy_percent) {
    for (int step = 0; step < 200; step++, now += kSecond / 100) {
      gauge.note_write(bytes_per_second / 100, now, now + kSecond / 100 * busy_percent / 100);
    }
    return gauge.effort();
  };
  EXPECT_EQ(effort_after_two_seconds(3 * kGiB, 95), Effort::kThrifty);
  EXPECT_EQ(effort_after_two_seconds(50 * kMiB, 95), Effort::kHighest);
  EXPECT_EQ(effort_after_two_seconds(50 * kMiB, 50), Effort::kHighest);
  EXPECT_EQ(effort_after_two_seconds(50 * kMiB, 5), Effort::kThrifty);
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
