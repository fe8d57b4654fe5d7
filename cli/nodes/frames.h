// Splits a stream of bytes into messages. Each is a size of four bytes, and then an encoded record.
// The bytes may come from a stranger, so nothing is allocated on the strength of a size alone.
#pragma once

#include "ckpt/base/range.h"
#include "ckpt/record/encoding.h"

namespace cr {

// The limits on a message before and after its sender has shown the job's secret.
inline constexpr size_t kLargestGreeting = 16 * kKiB;
inline constexpr size_t kLargestMessage = 256 * kMiB;

Bytes make_frame(ByteView record);

class FrameReader {
 public:
  void set_limit(size_t bytes) { limit_ = bytes; }
  void add(ByteView bytes);
  // Whether next() needs more bytes.
  bool needs_bytes() const;

  // Returns nothing until a message is complete. After an error the stream is of no further use.
  template <class Record>
  Result<std::optional<Record>> next() {
    CR_ASSIGN(const std::optional<ByteView> frame, next_frame());
    if (!frame) return std::optional<Record>();
    CR_ASSIGN(Record record, decode<Record>(*frame));
    return std::optional(std::move(record));
  }

 private:
  std::optional<size_t> next_size() const;
  Result<std::optional<ByteView>> next_frame();

  Bytes buffer_;
  size_t start_ = 0;
  size_t limit_ = kLargestGreeting;
};

}  // namespace cr
