// Calls that move bytes. A signal makes a blocking one return short once it has moved some, and
// fail with EINTR on a socket that has a timeout. When the signal was ckpt's, the wrappers go on.
#pragma once

#include <sys/uio.h>

#include <optional>
#include <span>

#include "runtime/wrappers/waits.h"

namespace cr {

enum class Direction : uint8_t { kIn, kOut };

// For a socket with a timeout, which the call itself would begin again. False with errno set if the
// call is not to be made.
bool await_socket(int fd, Direction direction, const Countdown& countdown);

// As libc's read().
ssize_t read_descriptor(int fd, void* data, size_t size);

class Transfer {
 public:
  // Unless `is_timed`, a timeout counts from the first interruption, which spares reading the
  // clock.
  Transfer(int fd, Direction direction, bool is_timed) : fd_(fd), direction_(direction) {
    if (is_timed) countdown_.emplace(true);
  }

  // Makes the call until a signal of ckpt's is not the cause of its failure.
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

  // Whether the last call may have moved less than it would have without ckpt.
  bool was_cut_short() const { return was_cut_short_; }

  // After such a call has moved `done` bytes of `pieces`, moves the rest with `move(data, size)`.
  // Returns the total.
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
