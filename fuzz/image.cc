// Fuzzes the image reader, with the input as an image file. Fuzzing builds accept every checksum,
// so mutations reach the index and the codecs.
#include <tuple>

#include "ckpt/image/read/reader.h"
#include "ckpt/sys/pages.h"
#include "fuzz/expect.h"

namespace cr {
namespace {

constexpr uint64_t kLargestLoaded = 2 * kMiB;
constexpr ContentId kMaxVisited = 16;

// The ways of reading a content must agree with each other.
void visit(const ImageReader& image, ContentId content) {
  const ContentInfo info = image.info(content);
  uint64_t data_bytes = 0;
  for (const Range extent : image.extents(content)) {
    expect(Range{0, info.size}.contains(extent), "extents lie within their content");
    data_bytes += extent.size();
  }
  expect(data_bytes == info.data_bytes, "extents add up");
  passed(image.verify(std::span(&content, 1)));
  if (info.size == 0 || info.size > kLargestLoaded) return;

  const Result<Bytes> whole = image.read_all(content);
  Result<Pages> memory = Pages::map(info.size);
  if (!memory.ok()) return;
  const Destination destination{content, memory->data(), false};
  const bool loaded = passed(image.load(std::span(&destination, 1)));
  if (!passed(whole) || !loaded) return;
  expect(std::equal(whole->begin(), whole->end(), memory->data()), "load() and read_all() agree");
  std::ignore = image.matches(content, image.fd(), 0);

  Bytes middle(info.size / 2);
  expect(image.read(content, info.size / 3, middle).ok() &&
             std::equal(middle.begin(), middle.end(), whole->data() + info.size / 3),
         "read() and read_all() agree");
}

void fuzz(ByteView input) {
  const Fd file(sys(SYS_memfd_create, "image", 0));
  expect(write_all(file.get(), input, "the input").ok(), "the input can be written");
  const Result<ImageReader> image = ImageReader::open(cat("/proc/self/fd/", file.get()));
  if (!passed(image)) return;
  passed(image->verify_all());
  for (ContentId content = 1; content <= std::min(image->content_count(), kMaxVisited); content++) {
    visit(*image, content);
  }
  expect(!image->read_all(image->content_count() + 1).ok(), "an unknown content is refused");
}

}  // namespace
}  // namespace cr

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  cr::fuzz({data, size});
  return 0;
}
