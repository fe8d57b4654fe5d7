// A TCP connection that carries messages between nodes. Only the functions that say so wait.
#pragma once

#include <poll.h>

#include "ckpt/state/sockets/endpoint.h"
#include "ckpt/sys/file.h"
#include "cli/nodes/frames.h"

namespace cr {

// Listens on all addresses of this node, on a port that the kernel chooses.
Result<Fd> listen_on_any_port();
uint16_t port_of(const Fd& listener);

// Waits for at most `timeout` nanoseconds, or for ever if that is negative.
void wait_for(std::span<pollfd> watched, int64_t timeout);

class Connection {
 public:
  // Waits for at most `timeout`.
  static Result<Connection> open(const Endpoint& peer, int64_t timeout);
  // Returns nothing if no client is waiting.
  static std::optional<Connection> accept(const Fd& listener);

  Connection() = default;
  explicit Connection(Fd socket) : socket_(std::move(socket)) {}

  int fd() const { return socket_.get(); }
  bool is_open() const { return socket_.valid(); }
  pollfd interest() const;

  // For a peer that has shown the job's secret.
  void allow_large_messages() { reader_.set_limit(kLargestMessage); }
  // Has the kernel end the connection if the peer's node stops answering. A peer that is only
  // stopped or busy is no cause.
  void watch_peer_node() const;

  // A failure shows in the next receive().
  template <class Record>
  void send(const Record& record) {
    queue(encode(record));
  }
  // Waits until the kernel has all that was sent. Returns false if that has not happened in time.
  bool finish_sending(int64_t timeout);

  // Also goes on sending. Returns nothing if no whole message has come. Fails once the peer has
  // hung up or has sent something malformed.
  template <class Record>
  Result<std::optional<Record>> receive() {
    CR_TRY(fill());
    return reader_.next<Record>();
  }

  // Waits for a message.
  template <class Record>
  Result<Record> await(int64_t timeout) {
    for (const int64_t start = now();;) {
      CR_ASSIGN(std::optional<Record> record, receive<Record>());
      if (record) return std::move(*record);
      CR_TRY(wait(start, timeout));
    }
  }

 private:
  static int64_t now();
  void queue(ByteView record);
  bool flush();
  Status fill();
  Status wait(int64_t start, int64_t timeout) const;

  Fd socket_;
  FrameReader reader_;
  Bytes unsent_;
};

}  // namespace cr
