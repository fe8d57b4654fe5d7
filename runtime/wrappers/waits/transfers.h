// Completes the reads and writes that ckpt's signals interrupt. A signal makes a blocking call
// return a short count if it has transferred some bytes, and fail with EINTR on a socket that has a
// timeout. When the signal was ckpt's, the wrappers continue the transfer.
#pragma once

#include <sys/uio.h>

#include <optional>
#include <span>

#include "runtime/wrappers/waits/retry.h"

namespace cr {

enum class Direction : uint8_t { kIn, kOut };

// Before a call is retried on a socket with a timeout, waits for the socket for only the time that
// is left, since the call would start the timeout afresh. Returns false, with errno set, if the
// call must not be retried.
bool await_socket(int fd, Direction direction, const Countdown& countdown);

// Implements the wrapper of read(), with the same results.
ssize_t read_descriptor(int fd, void* data, size_t size);

class Transfer {
 public:
  // If `is_timed` is false, a timeout counts from the first interruption and not from now, which
  // avoids reading the clock.
  Transfer(int fd, Direction direction, bool is_timed) : fd_(fd), direction_(direction) {
    if (is_timed) countdown_.emplace(true);
  }

  // Makes the call, and repeats it while one of ckpt's signals is the cause of its failure.
  template <class Call>
  ssize_t make(Call call) {
    const NestedWait nested;
    return retry_wait([&](bool again) -> ssize_t {
      if (again && !countdown_) countdown_.emplace(true);
      const ssize_t result = !again || await_socket(fd_, direction_, *countdown_) ? call() : -1;
      was_cut_short_ = result > 0 && wait_state == WaitState::kRetry;
      return result;
    });
  }

  // Whether the last call may have transferred less than it would have without ckpt.
  bool was_cut_short() const { return was_cut_short_; }

  // After a call was cut short at `done` bytes of `pieces`, transfers the rest with `move(data,
  // size)`. Returns the total.
  template <class Move>
  ssize_t finish(std::span<const iovec> pieces, ssize_t done, Move move) {
    const int saved_errno = errno;
    size_t offset = done;
    while (!pieces.empty()) {
      const iovec& piece = pieces.front();
      if (offset >= piece.iov_len) {
        offset -= piece.iov_len;
        pieces = pieces.subspan(1);
        continue;
      }
      const ssize_t moved = make([&] {
        return move(static_cast<char*>(piece.iov_base) + offset, piece.iov_len - offset);
      });
      if (moved <= 0) break;
      done += moved;
      offset += moved;
      if (offset < piece.iov_len && !was_cut_short_) break;
    }
    errno = saved_errno;
    return done;
  }

  template <class Move>
  ssize_t finish(const void* data, size_t size, ssize_t done, Move move) {
    const iovec whole{const_cast<void*>(data), size};
    return finish({&whole, 1}, done, move);
  }

 private:
  int fd_;
  Direction direction_;
  std::optional<Countdown> countdown_;
  bool was_cut_short_ = false;
};

}  // namespace cr
