#include "ckpt/image/write/writer.h"

#include <sys/resource.h>

#include <linux/magic.h>
#include <sys/statfs.h>

#include "ckpt/image/format/index.h"
#include "ckpt/image/io/workers.h"
#include "ckpt/image/write/write_blocks.h"
#include "ckpt/sys/descriptor_store.h"

namespace cr {

using namespace storage;

namespace {

// Below this size a full save costs little more than its fsync(), and has the advantage that the
// file never grows.
constexpr uint64_t kMinBytesForAppending = 16 * kMiB;

constexpr size_t kMaxPendingContents = 4096;

// Leaves a margin, because `size` is an estimate.
bool fits_in(uint64_t free_space, uint64_t size) { return size + size / 8 <= free_space; }

}  // namespace

ImageWriter::ImageWriter(ImageFile file, const WriterOptions& options)
    : file_(std::move(file)), image_{simd_ops_for_this_cpu(), options} {}

Result<ImageWriter> ImageWriter::open(const String& path, const WriterOptions& options) {
  CR_ASSIGN(ImageFile file, ImageFile::open(path));
  return ImageWriter(std::move(file), options);
}

ContentId ImageWriter::add(ContentSource source) {
  image_.pending.push_back({.source = std::move(source)});
  return static_cast<ContentId>(image_.contents.size() + image_.pending.size());
}

ContentId ImageWriter::add(Bytes bytes) {
  const ContentId content =
      add({.size = bytes.size(), .extents = {{0, bytes.size()}}, .base = address_of(bytes.data())});
  image_.pending.back().kept = std::move(bytes);
  return content;
}

Result<int> ImageWriter::keep_open(FdRef fd) {
  if (!fd.is_stored()) return int{fd};
  CR_ASSIGN(Fd copy,
            checked_fd(sys(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0), "cannot copy a descriptor"));
  return keep_open(std::move(copy));
}

Result<int> ImageWriter::keep_open(Fd fd) {
  if (sources_.size() >= descriptor_batch_size()) {
    CR_TRY(flush());
    sources_.clear();
  }
  return sources_.emplace_back(std::move(fd)).get();
}

void ImageWriter::limit_memory(uint64_t for_buffers, uint64_t for_image) {
  image_.most_memory = std::min(for_buffers, kUsualBufferMemory);
  struct statfs disk {};
  sys(SYS_fstatfs, file_.fd(), &disk);
  if (disk.f_type == TMPFS_MAGIC) image_.room_in_memory = for_image;
}

Status ImageWriter::flush() { return write_pending(false); }

Status ImageWriter::flush_if_crowded() {
  return image_.pending.size() < kMaxPendingContents ? Status() : flush();
}

void ImageWriter::close_sources() { sources_.clear(); }

bool ImageWriter::load_previous_index(uint64_t largest_size) {
  const auto header = file_.open_previous(image_.simd);
  if (!header || header->version != kFormatVersion ||
      header->compression != image_.options.compression || end_of_image(*header) > largest_size) {
    return false;
  }
  // Near the job's memory limit, skip a large index and make a full save, rather than risk running
  // out of memory.
  if (tables_size(header->content_count, header->block_count) > image_.most_memory / 2 &&
      image_.most_memory < kUsualBufferMemory)
    return false;
  auto index = read_index(file_.previous_fd(), file_.path(), *header, image_.simd);
  if (index.ok()) image_.previous_index.emplace(*header, std::move(index->blocks));
  return index.ok();
}

// Decides whether the save is incremental. A small early flush goes to the temporary file without a
// decision, so that a stopped job never waits for the old index to be read. Those blocks are moved
// to the image if the save later turns out to be incremental.
Status ImageWriter::consider_appending(bool last) {
  if (image_.content_bytes < kMinBytesForAppending) {
    // A small image is mostly libraries, whose compressed blocks can be copied from the previous
    // image.
    if (last) load_previous_index(kMinBytesForAppending);
    return {};
  }
  // Kept images share no bytes, so that damage to one leaves the others whole.
  if (image_.options.keep > 1) return {};
  if (std::exchange(considered_appending_, true) || !load_previous_index(UINT64_MAX)) return {};
  CR_ASSIGN(const bool appends, should_append(end_of_image(image_.previous_index->header), last));
  if (!appends) {
    image_.previous_index.reset();
    return {};
  }
  const int temporary = file_.fd();
  file_.append_to_previous();
  return move_blocks(image_, temporary, file_);
}

Result<bool> ImageWriter::should_append(uint64_t file_size, bool last) {
  CR_ASSIGN(const SizeEstimate estimate, estimate_pending(image_, file_.path()));
  const uint64_t tables = tables_size(image_.contents.size(), image_.pending_blocks.size());
  const uint64_t future_size = file_size + estimate.new_bytes + tables;
  const uint64_t kept = image_.live_bytes() + estimate.reused_bytes;
  if (future_size > soft_limit(RLIMIT_FSIZE)) return false;
  const uint64_t appended = estimate.new_bytes + tables;
  const uint64_t free_space = file_.free_disk_space();
  // Append if the disk has room for that but not for a full save.
  if (!fits_in(free_space, kept + appended) && fits_in(free_space, appended)) return true;
  if (estimate.new_bytes > kept) return false;
  if (!last) return true;
  // The file must not grow into the free space that a later compaction will need.
  if (fits_in(free_space, kept + appended) && !fits_in(free_space - appended, kept + appended))
    return false;
  // finish() compacts a file that is twice the size of a full save. Staying under 7/4 makes that
  // copy rare.
  return future_size < (kept + appended) * 7 / 4;
}

// Turns an incremental save into a full one, by copying the blocks in use to the temporary file.
Status ImageWriter::compact() {
  image_.previous_index.reset();
  CR_TRY(file_.switch_to_temporary());
  return move_blocks(image_, file_.previous_fd(), file_);
}

Status ImageWriter::write_pending(bool last) {
  if (std::exchange(ended_, true)) {
    return failure("the save to ", quote(file_.path()), " has ended already");
  }
  CR_TRY(image_.lay_out_pending());
  if (!file_.appending()) {
    CR_TRY(consider_appending(last));
  } else if (last) {
    CR_ASSIGN(const bool appends, should_append(file_.end(), last));
    if (!appends) CR_TRY(compact());
  }
  CR_TRY(write_pending_blocks(image_, file_));
  image_.pending.clear();
  ended_ = last;
  return {};
}

Result<Header> ImageWriter::write_tables() {
  image_.finish_tables();
  const ByteView contents = stored_form(image_.contents.data(), image_.contents.size());
  const ByteView blocks = stored_form(image_.blocks.data(), image_.blocks.size());
  Header header{.version = kFormatVersion,
                .compression = image_.options.compression,
                .tables_position = file_.end(),
                .content_count = static_cast<uint32_t>(image_.contents.size()),
                .block_count = static_cast<uint32_t>(image_.blocks.size()),
                .contents_checksum = checksum_of(image_.simd, contents),
                .blocks_checksum = checksum_of(image_.simd, blocks),
                .required_features = required_features_,
                .machine = kElfMachine,
                .page_size = kPageSize};
  kMagic.copy(header.magic, sizeof header.magic);
  CR_TRY(write_at(file_.fd(), contents, file_.end(), file_.path()));
  CR_TRY(write_at(file_.fd(), blocks, file_.end() + contents.size(), file_.path()));
  return header;
}

Status ImageWriter::finish(Bytes description) {
  Bytes record = std::move(description);
  const Bytes features = encode_feature_names(required_features_);
  record.insert(record.end(), features.begin(), features.end());
  if (record.size() > kMaxRecordSize) {
    return failure("the job has more processes, mappings or files than an image can describe");
  }
  add({.size = record.size(), .extents = {{0, record.size()}}, .base = address_of(record.data())});
  CR_TRY(write_pending(true));
  if (file_.appending()) {
    const uint64_t size = file_.end() + tables_size(image_.contents.size(), image_.blocks.size());
    const uint64_t live = image_.live_bytes();
    if ((size >= 2 * live && fits_in(file_.free_disk_space(), live)) ||
        !file_.previous_is_in_place())
      CR_TRY(compact());
  }
  record_size_ = record.size();
  CR_ASSIGN(header_, write_tables());
  return {};
}

Status ImageWriter::check_not_abandoned() const {
  const bool is_abandoned = image_.options.abandoned != nullptr && image_.options.abandoned();
  return is_abandoned ? to_status({WorkerError::kAbandoned}, file_.path()) : Status();
}

Status ImageWriter::prepare() {
  CR_TRY(check_not_abandoned());
  return file_.prepare(header_, image_.simd);
}

Result<WriteTotals> ImageWriter::commit(ByteView description) {
  CR_TRY(finish(Bytes(description.begin(), description.end())));
  CR_TRY(prepare());
  return commit();
}

Result<WriteTotals> ImageWriter::commit() { return commit_beside({}); }

Result<WriteTotals> ImageWriter::commit_beside(const String& new_path) {
  CR_TRY(check_not_abandoned());
  const bool incremental = file_.appending();
  const uint64_t start = incremental ? end_of_image(image_.previous_index->header) : 0;
  CR_TRY(file_.commit(header_, new_path.empty() ? image_.options.keep : 1, new_path));
  return WriteTotals{.content_bytes = image_.content_bytes - record_size_,
                     .written_bytes = end_of_image(header_) - start,
                     .image_bytes = end_of_image(header_),
                     .incremental = incremental};
}

}  // namespace cr
