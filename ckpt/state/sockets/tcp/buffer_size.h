// The sizes of a TCP socket's buffers, and the ways to enlarge them without privileges.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// The bytes that each buffer is sure to hold, once it has been enlarged.
size_t send_room(int fd);
size_t receive_room(int fd);

// Gives a socket that has never been bound the largest send buffer that the kernel would tune it
// to, which is usually far more than setsockopt() grants. The socket can connect afterwards, but a
// recent kernel does not let it listen.
void tune_up_send_buffer(int fd, int family);

// Enlarges a socket buffer until the object is destroyed. If the buffer stayed large, the job would
// fill it, and each checkpoint would need more room than the last.
class TemporaryBufferSize {
 public:
  TemporaryBufferSize(int fd, int option);
  TemporaryBufferSize(TemporaryBufferSize&& other) noexcept;
  TemporaryBufferSize& operator=(TemporaryBufferSize&&) = delete;
  ~TemporaryBufferSize();

  // Stops the kernel from growing the receive buffer.
  void lock_receive_buffer();
  void widen_sender();
  void widen_receiver(size_t bytes);

 private:
  int size() const;
  void set_size(int bytes);
  void announce_window() const;

  int fd_;
  int option_;
  int size_;
  int locks_;
  bool fixed_ = false;
};

}  // namespace cr
