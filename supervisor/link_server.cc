#include "supervisor/link_server.h"

#include "ckpt/sys/clock.h"

namespace cr {
namespace {

constexpr size_t kMaxClients = 256;

}  // namespace

Result<LinkServer> LinkServer::open(uint64_t name) {
  CR_ASSIGN(Fd listener, Channel::listen(name));
  sys(SYS_fcntl, listener.get(), F_SETFL, O_NONBLOCK);
  return LinkServer(std::move(listener));
}

void LinkServer::wait(std::initializer_list<int> others, int64_t timeout) const {
  Vector<pollfd> watched = {{.fd = fd(), .events = POLLIN}};
  for (int other : others) watched.push_back({.fd = other, .events = POLLIN});
  for (const Client& client : clients_) {
    const auto events = static_cast<short>(client.query ? POLLOUT : POLLIN);
    watched.push_back({.fd = client.channel.fd(), .events = events});
  }
  timespec limit = to_timespec(timeout);
  sys(SYS_ppoll, watched.data(), watched.size(), timeout < 0 ? nullptr : &limit, nullptr, 0);
}

void LinkServer::serve(Answerer answer) {
  accept_clients();
  std::erase_if(clients_, [&](Client& client) { return advance(client, answer); });
  // Drop the oldest clients, so that clients which never send a query cannot use up the
  // descriptors.
  if (clients_.size() > kMaxClients) {
    clients_.erase(clients_.begin(), clients_.end() - kMaxClients);
  }
}

void LinkServer::accept_clients() {
  for (size_t count = 0; count < kMaxClients && wait_readable(fd(), 0); count++) {
    Result<Channel> channel = Channel::accept(fd());
    if (channel.ok()) clients_.push_back({.channel = std::move(*channel)});
  }
}

// Reads the client's query and sends as much of the answer as fits. Returns true once the
// connection can be closed.
bool LinkServer::advance(Client& client, Answerer answer) {
  const int socket = client.channel.fd();
  if (!client.query) {
    SupervisorQuery query;
    const long got =
        sys(SYS_recvfrom, socket, &query, sizeof query, MSG_DONTWAIT, nullptr, nullptr);
    if (got != sizeof query) return got != -EAGAIN;
    client.query = query;
  }
  if (!client.unsent) client.unsent = answer(*client.query, client.channel);
  if (!client.unsent) return false;
  Bytes& unsent = *client.unsent;
  const long sent = sys(SYS_sendto, socket, unsent.data(), unsent.size(),
                        MSG_DONTWAIT | MSG_NOSIGNAL, nullptr, 0);
  if (sent < 0) return sent != -EAGAIN;
  unsent.erase(unsent.begin(), unsent.begin() + sent);
  return unsent.empty();
}

}  // namespace cr
