// Makes the seed inputs of the fuzzers from a real image:
//
//   fuzz_seeds IMAGE RECORD_FILE PREFIX
//
// The whole image would be too large to mutate well, so the start of each content becomes a small
// image of its own.
#include "ckpt/image/read/reader.h"
#include "ckpt/image/write/writer.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

Status write_sample(const ImageReader& image, ContentId content, const String& path) {
  const Vector<Range> extents = image.extents(content);
  if (extents.empty()) return {};
  const uint64_t start = extents[0].start;
  const int compression = content % 5 == 0 ? kCompressionNone : 3;
  Bytes sample(std::min(image.info(content).size - start, compression == 3 ? 40 * kKiB : 5000));
  CR_TRY(image.read(content, start, sample));
  CR_ASSIGN(ImageWriter writer, ImageWriter::open(path, {.compression = compression}));
  writer.add(sample);
  writer.add(sample);  // Shares the first one's blocks.
  CR_TRY(writer.commit(image.record().first(std::min<size_t>(image.record().size(), 64))));
  return {};
}

// Writes an image with a patch. Only a large job gets patches, but its image is small if all its
// blocks are alike.
Status write_patched(const String& path) {
  Bytes large(16 * kMiB);
  for (size_t at = 0; at < large.size(); at++) {
    const size_t within = at % storage::kSmallBlockSize;
    large[at] = within < 2 * kPageSize ? within * within * within >> 13 : 1;
  }
  for (int save = 0; save < 2; save++) {
    CR_ASSIGN(ImageWriter writer, ImageWriter::open(path, {}));
    writer.keep_in_cache();
    writer.add(large);
    CR_TRY(writer.commit(bytes_of("record")));
    large[kMiB / 2]++;
  }
  return {};
}

Status write_seeds(const String& image_path, const String& record_path, Text prefix) {
  CR_ASSIGN(const ImageReader image, ImageReader::open(image_path));
  CR_ASSIGN(const Fd record, open_file(record_path, O_WRONLY | O_CREAT | O_TRUNC, 0600));
  CR_TRY(write_all(record.get(), image.record(), record_path));
  for (ContentId content = 1; content <= image.content_count(); content++) {
    CR_TRY(write_sample(image, content, cat(prefix, content)));
  }
  return write_patched(cat(prefix, "patched"));
}

}  // namespace
}  // namespace cr

int main(int argc, char** argv) {
  if (argc != 4) cr::die("usage: fuzz_seeds IMAGE RECORD_FILE PREFIX");
  const cr::Status written = cr::write_seeds(argv[1], argv[2], argv[3]);
  if (!written.ok()) cr::exit_with(written.error());
}
