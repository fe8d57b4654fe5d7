#include "ckpt/protocol/agent_link.h"

#include <cstring>

#include "ckpt/sys/empty_table.h"
#include "ckpt/sys/signals.h"

namespace cr {
namespace {

// This writes a Channel's message by hand, because Channel allocates.
long ask_once(uint64_t supervisor, AgentMessage type, ByteView question,
              std::span<uint8_t> answer) {
  long result = sys(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const Fd socket(result);
  const SocketName name(agent_socket(supervisor));
  if (result >= 0) result = sys_retry(SYS_connect, socket.get(), &name.address, name.size);
  Channel::Header header{type, static_cast<uint32_t>(question.size())};
  iovec pieces[] = {{&header, sizeof header},
                    {const_cast<uint8_t*>(question.data()), question.size()}};
  const msghdr message{.msg_iov = pieces, .msg_iovlen = std::size(pieces)};
  if (result >= 0) result = sys_retry(SYS_sendmsg, socket.get(), &message, MSG_NOSIGNAL);
  if (result < 0) return result;
  const auto receive = [&](void* into, size_t size) {
    return size == 0 || sys_retry(SYS_recvfrom, socket.get(), into, size, MSG_WAITALL, nullptr,
                                  nullptr) == static_cast<long>(size);
  };
  if (!receive(&header, sizeof header)) return -EPIPE;
  if (header.type != kRelease || header.body_size > answer.size()) return -EPROTO;
  return receive(answer.data(), header.body_size) ? long{header.body_size} : -EPIPE;
}

}  // namespace

Error lost_agent() { return {.message = "ckpt's agent on this node has died", .code = kNodeLost}; }

long ask_agent(uint64_t supervisor, AgentMessage type, ByteView question,
               std::span<uint8_t> answer) {
  const SignalsBlocked blocked;
  long result = 0;
  const auto ask = [&] { result = ask_once(supervisor, type, question, answer); };
  ask();
  if (result == -EMFILE) run_with_empty_descriptor_table(ask);
  return result;
}

void translate_address(uint64_t supervisor, AgentMessage type, std::span<uint8_t> address,
                       bool has_tcp_port) {
  TranslatedAddress query{.has_tcp_port = has_tcp_port};
  const size_t size = std::min(address.size(), sizeof query.address);
  if (size < sizeof(sockaddr_in)) return;
  std::memcpy(&query.address, address.data(), size);
  const int family = query.address.sin6_family;
  if (family != AF_INET && (family != AF_INET6 || size < sizeof(sockaddr_in6))) return;
  const std::span bytes(reinterpret_cast<uint8_t*>(&query), sizeof query);
  if (ask_agent(supervisor, type, bytes, bytes) == sizeof query)
    std::memcpy(address.data(), &query.address, size);
}

Result<AgentLink> AgentLink::connect(uint64_t supervisor) {
  Result<Channel> channel = Channel::connect(agent_socket(supervisor));
  if (!channel.ok()) return channel.error().code == ECONNREFUSED ? lost_agent() : channel.error();
  return AgentLink(std::move(*channel));
}

Status AgentLink::arrive(Barrier barrier, Bytes record) const {
  const Status sent = channel_.send(kArrive, encode(Arrival{barrier, std::move(record)}));
  // An agent that has hung up has left the reason for await_release().
  return sent.ok() || sent.error().code == EPIPE ? Status() : sent;
}

Result<Bytes> AgentLink::await_release() const {
  Result<Message> message = channel_.receive();
  if (!message.ok()) return lost_agent();
  if (message->type == kRelease) return std::move(message->body);
  return decode<PartFailure>(message->body).value_or({lost_agent()}).error;
}

Status AgentLink::pass(Barrier barrier) const {
  CR_TRY(arrive(barrier));
  return await_release();
}

void AgentLink::abort(const Error& error) const {
  ignore(channel_.send(kAbort, encode(PartFailure{error})));
}

}  // namespace cr
