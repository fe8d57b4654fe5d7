// Tests incremental saves, which append to the previous image.
#include <algorithm>
#include <fstream>
#include <random>

#include "tests/unit/image_fixture.h"

namespace cr {
namespace {

class Incremental : public Image {
 protected:
  void SetUp() override {
    Image::SetUp();
    first = save(bytes);
  }

  void change(uint64_t start, uint64_t size) {
    fill({&bytes[start], size}, Filling::kNoise, ++seed);
  }

  void change_one_page_in_100() {
    for (uint64_t at = seed % 100 * kPageSize; at < kLarge; at += 100 * kPageSize) change(at, 8);
  }

  std::vector<storage::Block> patches() const {
    std::vector<storage::Block> found;
    for (const storage::Block& block : read_index().blocks) {
      if (block.codec == storage::Codec::kPatch) found.push_back(block);
    }
    return found;
  }

  storage::PatchHeader header_of(const storage::Block& patch) const {
    storage::PatchHeader header;
    const std::span into(reinterpret_cast<uint8_t*>(&header), sizeof header);
    must(read_at(must(open_file(path, O_RDONLY)).get(), into, patch.position, ""));
    return header;
  }

  Bytes bytes = filled(kLarge, Filling::kNoise);
  WriteTotals first;
  uint64_t seed = 1;
};

TEST_F(Incremental, ScatteredChangesAreCheap) {
  change_one_page_in_100();
  const WriteTotals second = save(bytes);
  EXPECT_TRUE(second.incremental && !first.incremental);
  EXPECT_LT(second.written_bytes, first.written_bytes / 50);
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

TEST_F(Incremental, AReaderTakenOverKeepsItsGeneration) {
  const Bytes old = bytes;
  const ImageReader first_reader = must(ImageReader::open(path));
  change(0, kMiB);
  ASSERT_TRUE(save(bytes).incremental);
  const ImageReader second_reader =
      must(ImageReader::from_descriptor(Fd(dup(first_reader.fd())), path, first_reader.header()));
  EXPECT_TRUE(starts_with(loaded(second_reader, 1), old));
}

// Pages change, change back, become zero and are copied, in data of every codec.
TEST_F(Incremental, AnySeriesOfChangesComesBack) {
  std::mt19937_64 chance(1);
  for (uint64_t piece = 0; piece < kLarge / kMiB; piece++) {
    fill({&bytes[piece * kMiB], kMiB}, static_cast<Filling>(1 + piece % 3), piece);
  }
  const Bytes original = bytes;
  for (const char* fallback : {"", "large-blocks"}) {
    set_forced(fallback);
    size_t most_patches = 0;
    for (int round = 0; round < 6; round++) {
      for (int count = 0; count < 40; count++) {
        // Few enough places that the same ones are hit again.
        const uint64_t at = chance() % 64 * (kLarge / 64) + chance() % 3 * kPageSize;
        const uint64_t kind = chance() % 8;
        if (kind == 0) memset(&bytes[at], 0, kPageSize);
        if (kind == 1) memcpy(&bytes[at + 128 * kKiB], &bytes[at], 128 * kKiB);
        if (kind == 2 || kind == 3) memcpy(&bytes[at], &original[at], 3 * kPageSize);
        if (kind > 3) change(at + 8 * kind, 8);
      }
      save(bytes);
      most_patches = std::max(most_patches, patches().size());
      ASSERT_TRUE(holds(bytes));
      ASSERT_EQ(refusal(verify()), "");
    }
    EXPECT_GT(most_patches, 5U);
  }
}

TEST_F(Incremental, DataThatPatchesMakeCompressibleIsCompacted) {
  const auto size_of_full_save = [&] {
    const String image = std::exchange(path, (directory / "full.ckpt").c_str());
    const uint64_t size = save(bytes).image_bytes;
    fs::remove(std::exchange(path, image).c_str());
    return size;
  };
  for (uint64_t round = 0; round < 4; round++) {
    for (uint64_t at = round * 32 * kKiB; at < kLarge; at += 128 * kKiB) {
      fill({&bytes[at], 16 * kKiB}, Filling::kRepeats, 0);
    }
    save(bytes);
  }
  for (int round = 0; round < 3; round++) {
    change(0, 2 * kMiB);
    save(bytes);
  }
  EXPECT_LT(file_size(), 2 * size_of_full_save());
  EXPECT_TRUE(holds(bytes));
}

TEST_F(Incremental, APatchIsKeptWhileItsBlockIsUnchanged) {
  change_one_page_in_100();
  const WriteTotals second = save(bytes);
  const size_t count = patches().size();
  EXPECT_LT(save(bytes).written_bytes, second.written_bytes / 4);
  EXPECT_EQ(patches().size(), count);
  EXPECT_TRUE(holds(bytes));
}

TEST_F(Incremental, DamageToAPatchOrItsBaseIsRefusedAndMended) {
  for (const bool in_base : {false, true}) {
    change_one_page_in_100();
    save(bytes);
    const storage::Block patch = patches().at(0);
    const storage::PatchHeader header = header_of(patch);
    // Even in the base's page that the patch replaces.
    flip_unnoticed(in_base ? header.base_position + std::countr_zero(header.pages) * kPageSize
                           : patch.position + patch.stored_size - 1);
    const ImageReader image = must(ImageReader::open(path));
    const ContentId content = 1;
    EXPECT_REFUSAL(image.verify({&content, 1}), "damaged");
    EXPECT_REFUSAL(image.verify_all(), "damaged");
    EXPECT_TRUE(save(bytes, {.is_last_save = true}).incremental);
    EXPECT_TRUE(holds(bytes));
    EXPECT_FALSE(save(bytes).incremental);
  }
}

TEST_F(Incremental, NoPatchRestsOnADamagedBase) {
  change(kLarge / 2, 8);
  save(bytes);
  flip_unnoticed(header_of(patches().at(0)).base_position);
  change(kLarge / 2, 8);
  save(bytes);
  EXPECT_TRUE(patches().empty() && holds(bytes));
}

TEST_F(Incremental, ForgedPatchesAreRefused) {
  using Patch = storage::PatchHeader;
  change(kLarge / 2, 8);
  save(bytes);
  const storage::Block patch = patches().at(0);
  const Patch sound = header_of(patch);
  const auto verify_with = [&](void (*forgery)(Patch&)) {
    Patch header = sound;
    forgery(header);
    put(patch.position, storage::stored_form(&header, 1));
    Bytes stored(patch.stored_size);
    must(read_at(must(open_file(path, O_RDONLY)).get(), stored, patch.position, ""));
    forge([&](storage::Index& index) {
      std::ranges::find(index.blocks, patch.position, &storage::Block::position)->checksum =
          checksum_of(storage::simd_ops_for_this_cpu(), stored);
    });
    return verify();
  };
  void (*const forgeries[])(Patch&) = {
      [](Patch& p) { p.base_position = UINT64_MAX; },
      [](Patch& p) { p.base_position = 0; },
      [](Patch& p) { p.base_size = 0; },
      [](Patch& p) { p.base_size = kMiB; },
      [](Patch& p) { p.base_codec = storage::Codec::kPatch; },
      [](Patch& p) { p.codec = storage::Codec::kPatch; },
      [](Patch& p) { p.pages <<= 1; },
      [](Patch& p) { p.pages = 1U << 31; },
      [](Patch& p) { p.pages = UINT32_MAX; },
  };
  for (const auto forgery : forgeries) EXPECT_REFUSAL(verify_with(forgery), "damaged");
  EXPECT_EQ(refusal(verify_with([](Patch&) {})), "");
}

TEST_F(Incremental, PatchesAreMadeWholeInANewFile) {
  change_one_page_in_100();
  ImageWriter writer = must(ImageWriter::open(path, {}));
  writer.add(whole(bytes));
  ASSERT_TRUE(writer.flush().ok());
  EXPECT_LT(file_size(), first.image_bytes + first.image_bytes / 50);
  fs::remove(path.c_str());
  must(writer.commit({}));
  EXPECT_TRUE(patches().empty() && holds(bytes));
}

}  // namespace
}  // namespace cr
