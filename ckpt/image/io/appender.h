// Appender lets several threads append to an image file, through the page cache or with direct I/O.
#pragma once

#include "ckpt/image/io/cached_appender.h"
#include "ckpt/image/io/direct_appender.h"

namespace cr::storage {

class Appender {
 public:
  // `end` is the size of the file, and is kept up to date. `direct` is the same file opened with
  // O_DIRECT; if it is not valid, writes go through the page cache, and about `most_dirty` bytes
  // may be dirty at a time.
  Appender(int fd, Fd direct, uint64_t& end, uint64_t most_dirty) {
    if (direct.valid()) {
      direct_.emplace(fd, std::move(direct), end);
    } else {
      cached_.emplace(fd, end, most_dirty);
    }
  }

  // Appends `bytes`, and sets `position` to their offset in the file. The buffer must start on a
  // page boundary and have a spare page after it. Its content is undefined afterwards.
  WorkerError append(std::span<uint8_t> bytes, uint64_t& position) {
    return direct_ ? direct_->append(bytes, position) : cached_->append(bytes, position);
  }

  // Writes the bytes that append() has held back. The file is complete only after this call.
  WorkerError finish() { return direct_ ? direct_->finish() : WorkerError{}; }

 private:
  std::optional<CachedAppender> cached_;
  std::optional<DirectAppender> direct_;
};

}  // namespace cr::storage
