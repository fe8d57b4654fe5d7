#include "cli/nodes/agent.h"

#include <sys/wait.h>

#include <cstring>
#include <deque>
#include <list>

#include "ckpt/protocol/request.h"
#include "ckpt/state/kind/fd_queries.h"
#include "ckpt/sys/clock.h"
#include "cli/nodes/address_map.h"

namespace cr {
namespace {

using MessageKind = NodeMessage::Kind;

// A request can be lost, or can find the leader unable to stop its threads.
constexpr int64_t kInvitationInterval = 200 * kMillisecond;
constexpr int64_t kFarewellTimeout = 10 * kSecond;
constexpr size_t kLongestLogLine = 8 * kKiB;

class Agent {
 public:
  Agent(Connection& coordinator, const PartStart& start, PartHandles part)
      : coordinator_(coordinator),
        start_(start),
        part_(std::move(part)),
        addresses_(start.first_nodes, start.nodes, start.part.index) {}

  void run() {
    while (serve_coordinator() && serve_supervisor()) {
      Vector<pollfd> watched = {coordinator_.interest()};
      for (const int fd : {part_.listener.get(), has_finished_ ? -1 : part_.channel.fd(),
                           part_.log.get(), participant_.fd()})
        watched.push_back({fd, POLLIN, 0});
      for (const Channel& client : clients_) watched.push_back({client.fd(), POLLIN, 0});
      wait_for(watched, invited_at_ ? kInvitationInterval : -1);
      forward_log();
      serve_participant();
      serve_clients();
      if (invited_at_ && monotonic_now() - *invited_at_ >= kInvitationInterval) invite();
    }
    end_part();
  }

 private:
  bool is_head() const { return start_.part.index == 0; }
  const String& node_name() const { return start_.nodes[start_.part.index].name; }

  Bytes failure_here(const Error& error) const { return encode(PartFailure{error, node_name()}); }

  void invite() {
    send_request(part_.supervisor, {RequestKind::kInvite});
    invited_at_ = monotonic_now();
  }

  // Returns false if the part must end.
  bool serve_coordinator() {
    for (;;) {
      Result<std::optional<NodeMessage>> received = coordinator_.receive<NodeMessage>();
      if (!received.ok()) {
        end_reason_ =
            encode(PartFailure{{.message = "ckpt's coordinator has died", .code = kNodeLost}});
        return false;
      }
      if (!*received) return true;
      NodeMessage& message = **received;
      if (message.kind == MessageKind::kEnd) {
        end_reason_ = std::move(message.record);
        return false;
      }
      obey(message);
    }
  }

  void obey(const NodeMessage& message) {
    if (message.kind == MessageKind::kPing) coordinator_.send(message);
    if (message.kind == MessageKind::kInvite && !is_saving_) invite();
    if (message.kind == MessageKind::kTicket && !awaiting_tickets_.empty()) {
      ignore(awaiting_tickets_.front().send(kRelease, raw_bytes(message.ticket)));
      awaiting_tickets_.pop_front();
    }
    if (message.kind == MessageKind::kAbort) invited_at_.reset();
    if ((message.kind != MessageKind::kRelease && message.kind != MessageKind::kAbort) ||
        message.attempt != attempt_)
      return;
    if (message.barrier == Barrier::kPortsBound)
      addresses_.set_moved_ports(decode<AllBoundPorts>(message.record).value_or({}));
    ignore(
        participant_.send(message.kind == MessageKind::kAbort ? kAbort : kRelease, message.record));
    if (message.kind == MessageKind::kAbort || message.barrier == Barrier::kCommitted) {
      is_saving_ = false;
      participant_ = {};
    }
  }

  // Returns false if the part has ended.
  bool serve_supervisor() {
    if (has_finished_ || !wait_readable(part_.channel.fd(), 0)) return true;
    const Result<Message> message = part_.channel.receive();
    if (is_head()) {
      has_finished_ = true;
      coordinator_.send(NodeMessage{.kind = MessageKind::kFinish});
      return true;
    }
    if (!message.ok()) {
      own_failure_ = failure_here({.message = "its supervisor has died", .code = kNodeLost});
    } else if (message->type == kAbort) {
      own_failure_ = failure_here(decode<PartFailure>(message->body).value_or({}).error);
    }
    has_finished_ = true;
    return false;
  }

  void abort_save(const Error& error) {
    if (std::exchange(is_saving_, false))
      coordinator_.send(NodeMessage{MessageKind::kAbort, attempt_, {}, 0, failure_here(error)});
    participant_ = {};
  }

  void arrive(ByteView body) {
    Arrival arrival = decode<Arrival>(body).value_or({});
    if (arrival.barrier == Barrier::kBegun) {
      attempt_++;
      is_saving_ = true;
      invited_at_.reset();
    }
    coordinator_.send(
        NodeMessage{MessageKind::kArrive, attempt_, arrival.barrier, 0, std::move(arrival.record)});
  }

  void serve_participant() {
    while (participant_.is_open() && wait_readable(participant_.fd(), 0)) {
      const Result<Message> message = participant_.receive();
      if (!message.ok()) {
        abort_save({.message = "the process that writes the image has died", .code = ESRCH});
      } else if (message->type == kArrive) {
        arrive(message->body);
      } else {
        abort_save(decode<PartFailure>(message->body).value_or({}).error);
      }
    }
  }

  void serve_clients() {
    while (wait_readable(part_.listener.get(), 0)) {
      Result<Channel> client = Channel::accept(part_.listener.get());
      if (!client.ok() && client.error().code != EPERM) break;
      if (client.ok()) clients_.push_back(std::move(*client));
    }
    std::erase_if(clients_, [&](Channel& client) {
      if (!wait_readable(client.fd(), 0)) return false;
      if (const Result<Message> message = client.receive(); message.ok()) answer(*message, client);
      return true;
    });
  }

  void answer(const Message& message, Channel& client) {
    if (message.type == kArrive) {
      serve_participant();
      abort_save(transient_failure("the part has begun another checkpoint"));
      participant_ = std::move(client);
      arrive(message.body);
    } else if (message.type == kAskTicket) {
      awaiting_tickets_.push_back(std::move(client));
      coordinator_.send(NodeMessage{.kind = MessageKind::kTicket});
    } else if (message.type == kAskHostName) {
      ignore(client.send(kRelease, bytes_of(start_.first_nodes[start_.part.index].host_name)));
    } else if (message.type == kAskTaskServer) {
      ignore(client.send(kRelease, encode(find_task_server(text_of(message.body)))));
    } else if (message.body.size() == sizeof(TranslatedAddress)) {
      ignore(client.send(kRelease, translate(message.body, message.type == kAskRealAddress)));
    }
  }

  Bytes translate(Bytes query, bool to_real) const {
    TranslatedAddress given;
    std::memcpy(&given, query.data(), sizeof given);
    const int family = given.address.sin6_family;
    const Endpoint from = Endpoint::of(
        Bytes(query.begin(),
              query.begin() + (family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6))));
    const bool has_port = given.has_tcp_port != 0;
    const Endpoint to =
        to_real ? addresses_.to_real(from, has_port) : addresses_.to_job(from, has_port);
    if (to != from) std::ranges::copy(to.address(family), query.begin());
    return query;
  }

  TaskServer find_task_server(Text name) const {
    const auto first_label = [](Text host) { return take_until(host, '.'); };
    TaskServer server{.secret = start_.task_secret};
    for (size_t part = 0; part < start_.first_nodes.size(); part++) {
      const Node& node = start_.first_nodes[part];
      const auto is_its_address = [&](const NodeAddress& own) {
        return Endpoint::of(own.address).show() == cat(name, ":0");
      };
      if (name != node.name && first_label(name) != first_label(node.host_name) &&
          std::ranges::none_of(node.addresses, is_its_address))
        continue;
      server.is_this_node = part == start_.part.index;
      const Endpoint address = node.addresses.empty() ? Endpoint::ipv4_loopback()
                                                      : Endpoint::of(node.addresses[0].address);
      if (part != 0) server.address = address.with_port(node.task_port).address(address.family());
      if (name == node.name) break;
    }
    return server;
  }

  void forward_log() {
    for (char piece[4096]; part_.log.valid() && wait_readable(part_.log.get(), 0);) {
      const long got = sys_retry(SYS_read, part_.log.get(), piece, sizeof piece);
      if (got <= 0) part_.log.close();
      for (const char letter : std::span(piece, std::max(got, 0L))) {
        if (letter != '\n') line_.push_back(letter);
        if (letter == '\n' || line_.size() == kLongestLogLine)
          coordinator_.send(
              NodeMessage{.kind = MessageKind::kLog, .record = std::exchange(line_, {})});
      }
    }
  }

  // Whatever waits for the agent must learn of the end too, or the supervisor would wait for it.
  void end_part() {
    if (!is_head()) serve_supervisor();
    const auto type = end_reason_.empty() ? kRelease : kAbort;
    ignore(part_.channel.send(type, end_reason_));
    if (!is_saving_ && type == kAbort) ignore(participant_.send(kAbort, end_reason_));
    participant_ = {};
    clients_.clear();
    awaiting_tickets_.clear();
    part_.listener.close();
    if (is_head()) return;
    forward_log();
    // This does not wait for the supervisor, since a part may take long to give its memory back.
    coordinator_.send(NodeMessage{.kind = MessageKind::kEnded, .record = own_failure_});
    // The part may print its last words only about the end that the agent has just caused.
    part_.log.close();
    sys_retry(SYS_wait4, part_.supervisor, nullptr, 0, nullptr);
    coordinator_.finish_sending(kFarewellTimeout);
    // Closing with unread bytes would reset the connection, and could destroy the last message.
    sys(SYS_shutdown, coordinator_.fd(), SHUT_WR);
    while (coordinator_.await<NodeMessage>(kFarewellTimeout).ok()) {
    }
  }

  Connection& coordinator_;
  const PartStart& start_;
  PartHandles part_;
  AddressMap addresses_;
  std::list<Channel> clients_;  // Those that have yet to say what they want.
  std::deque<Channel> awaiting_tickets_;
  Channel participant_;  // The saver or the restart that is on its way through the barriers.
  uint64_t attempt_ = 0;
  bool is_saving_ = false;
  std::optional<int64_t> invited_at_;
  bool has_finished_ = false;  // The supervisor has reported the end of its job.
  Bytes end_reason_;           // An encoded PartFailure, if the job has failed elsewhere.
  Bytes own_failure_;
  Bytes line_;
};

}  // namespace

void serve_part(Connection& coordinator, const PartStart& start, PartHandles part) {
  Agent(coordinator, start, std::move(part)).run();
}

}  // namespace cr
