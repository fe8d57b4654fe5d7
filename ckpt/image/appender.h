// Adds to the end of a file from several threads.
#pragma once

#include "ckpt/image/cached_appender.h"
#include "ckpt/image/direct_appender.h"

namespace cr::storage {

class Appender {
 public:
  // `end` follows the file's end. `direct` is the same file, or no descriptor.
  Appender(int fd, Fd direct, uint64_t& end, unsigned threads) {
    if (direct.valid()) {
      direct_.emplace(fd, std::move(direct), end, threads);
    } else {
      cached_.emplace(fd, end, threads);
    }
  }

  // Tells where the bytes went, and spoils them. They start on a page, and have a page of room
  // behind them.
  WorkerError append(std::span<uint8_t> bytes, uint64_t& position) {
    return direct_ ? direct_->append(bytes, position) : cached_->append(bytes, position);
  }

  // Until then the file may lack some of the bytes.
  WorkerError finish() { return direct_ ? direct_->finish() : WorkerError{}; }

  Effort effort() const { return direct_ ? direct_->effort() : cached_->effort(); }
  // Whether the rest would be written faster past the cache.
  bool prefers_direct_io() const { return cached_ && cached_->prefers_direct_io(); }

 private:
  std::optional<CachedAppender> cached_;
  std::optional<DirectAppender> direct_;
};

}  // namespace cr::storage
