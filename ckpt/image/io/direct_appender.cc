#include "ckpt/image/io/direct_appender.h"

#include <cstring>

#include <sys/resource.h>

#include "ckpt/image/io/image_file.h"
#include "ckpt/sys/forced.h"

namespace cr::storage {
namespace {

constexpr uint64_t kMaxReservation = 64 * kMiB;

}  // namespace

DirectAppender::DirectAppender(int fd, Fd direct, uint64_t& end)
    : fd_(fd),
      direct_(std::move(direct)),
      end_(end),
      reserved_end_(end),
      may_reserve_(!forced("no-fallocate")),
      head_{end, round_up(end, kDirectAlignment)} {}

WorkerError DirectAppender::append(std::span<uint8_t> bytes, uint64_t& position) {
  uint8_t carried[kDirectAlignment];
  Range pages;
  {
    const LockGuard locked(mutex_);
    position = end_;
    end_ += bytes.size();
    if (position < head_.end) {
      const size_t size = std::min(bytes.size(), head_.end - position);
      memcpy(head_bytes_ + (position - head_.start), bytes.data(), size);
    }
    memcpy(carried, tail_bytes_, position % kDirectAlignment);
    const size_t left_over = std::min(bytes.size(), end_ % kDirectAlignment);
    memcpy(tail_bytes_ + (end_ % kDirectAlignment - left_over), bytes.last(left_over).data(),
           left_over);
    pages = {std::max(round_down(position, kDirectAlignment), head_.end),
             round_down(end_, kDirectAlignment)};
    if (pages.empty()) return {};
    reserve_space();
  }
  // Move the bytes up, to make room for the partial page that the previous call left over.
  const size_t shift = position % kDirectAlignment;
  if (shift != 0) memmove(bytes.data() + shift, bytes.data(), bytes.size());
  memcpy(bytes.data(), carried, shift);
  const ByteView whole_pages(bytes.data() + (pages.start - (position - shift)), pages.size());

  long result = forced("direct-io-refused")
                    ? -EINVAL
                    : write_exactly(direct_.get(), whole_pages, pages.start);
  // A direct write fails with EINVAL if, for example, the file size limit falls within a sector.
  if (result == -EINVAL) result = write_exactly(fd_, whole_pages, pages.start);
  return write_error_of(result);
}

// Allocates disk space ahead, because the kernel serialises direct writes that have to allocate. If
// this fails, the writes still work, and report a full disk themselves. The reservation is
// proportional to what has been written, since it stays in the file if the save is killed.
void DirectAppender::reserve_space() {
  if (!may_reserve_ || end_ <= reserved_end_) return;
  const uint64_t start = reserved_end_;
  reserved_end_ = end_ + std::min((end_ - head_.start) / 2, kMaxReservation);
  may_reserve_ = reserved_end_ <= soft_limit(RLIMIT_FSIZE) &&
                 free_disk_space(fd_) / 4 > reserved_end_ - start &&
                 sys_retry(SYS_fallocate, fd_, 0, start, reserved_end_ - start) == 0;
}

WorkerError DirectAppender::finish() {
  const Range head{head_.start, std::min(head_.end, end_)};
  const Range tail{std::max(round_down(end_, kDirectAlignment), head.end), end_};
  long result = write_exactly(fd_, {head_bytes_, head.size()}, head.start);
  if (result == 0) result = write_exactly(fd_, {tail_bytes_, tail.size()}, tail.start);
  if (result == 0 && reserved_end_ > end_) result = sys_retry(SYS_ftruncate, fd_, end_);
  return write_error_of(result);
}

}  // namespace cr::storage
