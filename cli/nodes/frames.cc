#include "cli/nodes/frames.h"

#include <cstring>

namespace cr {

Bytes make_frame(ByteView record) {
  const auto size = static_cast<uint32_t>(record.size());
  Bytes frame(sizeof size + record.size());
  std::memcpy(frame.data(), &size, sizeof size);
  std::ranges::copy(record, frame.begin() + sizeof size);
  return frame;
}

void FrameReader::add(ByteView bytes) {
  buffer_.erase(buffer_.begin(), buffer_.begin() + std::exchange(start_, 0));
  buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
}

std::optional<size_t> FrameReader::next_size() const {
  uint32_t size = 0;
  if (buffer_.size() - start_ < sizeof size) return std::nullopt;
  std::memcpy(&size, &buffer_[start_], sizeof size);
  return size;
}

bool FrameReader::needs_bytes() const {
  const std::optional<size_t> size = next_size();
  return !size || (*size <= limit_ && buffer_.size() - start_ - sizeof(uint32_t) < *size);
}

Result<std::optional<ByteView>> FrameReader::next_frame() {
  if (needs_bytes()) return std::optional<ByteView>();
  const size_t size = next_size().value_or(0);
  if (size > limit_) return failure("a message of ", human_size(size), " is too large");
  const ByteView frame = ByteView(buffer_).subspan(start_ + sizeof(uint32_t), size);
  start_ += sizeof(uint32_t) + size;
  return std::optional(frame);
}

}  // namespace cr
