// Sends messages and descriptors between ckpt's own processes, over Unix stream sockets in the
// abstract namespace.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "ckpt/sys/stored_fd.h"

namespace cr {

// The abstract socket address "ckpt-NONCE". The constructor needs no allocator.
struct SocketName {
  explicit SocketName(uint64_t nonce);
  sockaddr_un address{};
  socklen_t size = 0;
};

// Returns a random odd number. Callers use 0 for "no nonce", and RequestKind::kSave gives even
// values another meaning.
uint64_t random_nonce();

struct Message {
  uint32_t type = 0;
  Bytes body;
  Vector<Fd> descriptors;
};

class Channel {
 public:
  static constexpr size_t kMaxDescriptors = 250;  // Per message. The kernel's limit is 253.

  // Precedes the body of each message.
  struct Header {
    uint32_t type;
    uint32_t body_size;
  };

  static Result<std::pair<Channel, Channel>> pair();
  static Result<Fd> listen(uint64_t nonce);
  // connect() and accept() fail if the peer's user is neither the caller's nor root.
  static Result<Channel> connect(uint64_t nonce);
  static Result<Channel> accept(int listener);

  Channel() = default;
  explicit Channel(StoredFd socket) : socket_(std::move(socket)) {}

  int fd() const { return socket_.get(); }
  bool is_open() const { return socket_.valid(); }
  // Gives up the socket without closing it.
  int release() { return socket_.release(); }
  int peer_pid() const;

  Status send(uint32_t type, ByteView body = {}, std::span<const int> descriptors = {}) const;
  // Waits for a message. The error's code is EPIPE once the peer has gone.
  Result<Message> receive() const;

 private:
  Status check_peer() const;

  StoredFd socket_;
};

// Waits until `fd` is readable or its peer has closed it. Returns false after `timeout`
// nanoseconds; a negative timeout waits for ever.
bool wait_readable(int fd, int64_t timeout);

}  // namespace cr
