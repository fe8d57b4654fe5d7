// The fixture of the image tests: data to save, a temporary directory for the image, and ways to
// damage it.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>

#include "ckpt/base/function_ref.h"
#include "ckpt/image/read/reader.h"
#include "ckpt/image/write/writer.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/pages.h"

namespace cr {

namespace fs = std::filesystem;
using storage::Header;

inline constexpr uint64_t kLarge = 20 * kMiB;  // Enough for threads and for appending.

enum class Filling : uint8_t { kZeros, kNoise, kText, kDoubles, kRepeats, kCount };

inline void fill(std::span<uint8_t> bytes, Filling filling, uint64_t seed) {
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

inline Bytes filled(size_t size, Filling filling, uint64_t seed = 1) {
  Bytes bytes(size);
  fill(bytes, filling, seed);
  return bytes;
}

inline ContentSource whole(ByteView bytes) {
  return {.size = bytes.size(), .extents = {{0, bytes.size()}}, .base = address_of(bytes.data())};
}

template <class T>
T must(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.error().message.c_str());
  return std::move(*result);
}

inline std::string refusal(const Status& status) {
  return status.ok() ? "" : status.error().message.c_str();
}

#define EXPECT_REFUSAL(status, words) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, refusal(status))

inline Pages loaded(const ImageReader& image, ContentId content) {
  Pages memory = must(Pages::map(image.info(content).size + 1));
  const Destination destination{content, memory.data()};
  EXPECT_EQ(refusal(image.load({&destination, 1})), "");
  return memory;
}

inline bool starts_with(const Pages& memory, ByteView bytes) {
  return bytes.empty() || memcmp(memory.data(), bytes.data(), bytes.size()) == 0;
}

class Image : public testing::Test {
 protected:
  virtual std::string parent_directory() const {
    return fs::exists("/dev/shm") ? "/dev/shm/" : testing::TempDir();
  }

  void SetUp() override {
    std::string name = parent_directory() + "ckpt-XXXXXX";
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

  // Flips a bit and keeps the modification time, as a failing disk would.
  void flip_unnoticed(uint64_t position) const {
    const auto time = fs::last_write_time(path.c_str());
    flip(position);
    fs::last_write_time(path.c_str(), time);
  }

  storage::Index read_index() const {
    const auto simd = storage::simd_ops_for_this_cpu();
    const Fd file = must(open_file(path, O_RDONLY));
    const Header header = must(storage::read_header(file.get(), path, simd));
    return must(storage::read_index(file.get(), path, header, simd));
  }

  // Changes the header or the tables, and makes their checksums right again.
  void forge(FunctionRef<void(storage::Index&)> change) const {
    const auto simd = storage::simd_ops_for_this_cpu();
    storage::Index index = read_index();
    const Header header = index.header;
    change(index);
    const ByteView contents = storage::stored_form(index.contents.data(), index.contents.size());
    const ByteView blocks = storage::stored_form(index.blocks.data(), index.blocks.size());
    index.header.contents_checksum = checksum_of(simd, contents);
    index.header.blocks_checksum = checksum_of(simd, blocks);
    index.header.checksum = checksum_of(simd, index.header);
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

}  // namespace cr
