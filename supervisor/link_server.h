// The server with which the supervisor and the keeper answer the job's queries, which
// ckpt/protocol/supervisor_link.h lists. The server never waits for a client.
#pragma once

#include <poll.h>

#include <optional>

#include "ckpt/base/function_ref.h"
#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/sys/channel.h"

namespace cr {

class LinkServer {
 public:
  // Returns the bytes to send back. It may instead send one short message on the channel itself.
  // If it returns nullopt, the next serve() puts the question again.
  using Answerer = FunctionRef<std::optional<Bytes>(const SupervisorQuery&, const Channel&)>;

  // Listens on the abstract socket that the nonce `name` identifies.
  static Result<LinkServer> open(uint64_t name);

  int fd() const { return listener_.get(); }
  // Sleeps until there is something to serve, or one of `others` is readable. The timeout is in
  // nanoseconds, and a negative one means none.
  void wait(std::initializer_list<int> others, int64_t timeout) const;
  // Takes questions in the order in which their clients connected.
  void serve(Answerer answer);

 private:
  struct Client {
    Channel channel;
    std::optional<SupervisorQuery> query;
    std::optional<Bytes> unsent;  // What is left to send of the answer, once there is an answer.
  };

  explicit LinkServer(Fd listener) : listener_(std::move(listener)) {}
  void accept_clients();
  static bool advance(Client& client, Answerer answer);

  Fd listener_;
  Vector<Client> clients_;
};

}  // namespace cr
