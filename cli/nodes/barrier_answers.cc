#include "cli/nodes/barrier_answers.h"

#include <algorithm>
#include <map>
#include <set>

#include "ckpt/state/sockets/endpoint.h"

namespace cr {
namespace {

struct End {
  uint32_t part;
  size_t index;
  const OpenConnection* connection;
};

uint64_t in_flight(const OpenConnection& sender, const OpenConnection& receiver) {
  return sender.unacknowledged + receiver.unread;
}

bool fits(const OpenConnection& sender, const OpenConnection& receiver) {
  return in_flight(sender, receiver) <= sender.send_room + receiver.receive_room;
}

String describe(const End& end, std::span<const Node> nodes) {
  return cat("the TCP connection from ", printable(nodes[end.part].name), " to ",
             Endpoint::of(end.connection->remote).show());
}

Result<ConnectionMatch> match_ends(const End& own_end, const End& peer_end, uint64_t id,
                                   std::span<const Node> nodes) {
  const OpenConnection& own = *own_end.connection;
  const OpenConnection& peer = *peer_end.connection;
  const bool is_shut = own.is_shut || peer.is_shut;
  const bool is_unsent = own.unacknowledged != 0 || peer.unacknowledged != 0;
  if (is_unsent && is_shut) {
    return transient_failure(describe(own_end, nodes), " is half closed with bytes still to be ",
                             "sent; save when the job has read them");
  }
  if (!fits(own, peer)) {
    return transient_failure(
        describe(own_end, nodes), " has ", human_size(in_flight(own, peer)),
        " in flight, more than TCP's buffers are sure to take back; save when ",
        "the job has read some");
  }
  return ConnectionMatch{
      .id = id,
      .peer_part = peer_end.part,
      .needs_drain = is_unsent || (!is_shut && (own.wants_drain || peer.wants_drain)),
      .outgoing = in_flight(own, peer),
      .peer_send_room = peer.send_room};
}

using Addresses = std::pair<Endpoint, Endpoint>;  // The local one, and then the remote one.

Addresses addresses_of(const OpenConnection& end) {
  return {Endpoint::of(end.local), Endpoint::of(end.remote)};
}

Addresses reversed(const Addresses& addresses) { return {addresses.second, addresses.first}; }

class ConnectionMatcher {
 public:
  ConnectionMatcher(std::span<const ConnectionList> lists, std::span<const Node> nodes)
      : lists_(lists), nodes_(nodes), answers_(lists.size()) {
    for (uint32_t part = 0; part < lists.size(); part++) {
      for (const OpenConnection& connection : lists[part].connections) {
        ends_.try_emplace(addresses_of(connection),
                          End{part, answers_[part].matches.size(), &connection});
        answers_[part].matches.emplace_back();
      }
      for (const OpenConnection& end : lists[part].unheld) unheld_.insert(addresses_of(end));
      for (const NodeAddress& own : nodes[part].addresses) {
        for (const uint16_t port : lists[part].listening_ports)
          listeners_.insert(Endpoint::of(own.address).with_port(port));
      }
    }
  }

  Result<Vector<ConnectionMatches>> run() {
    for (uint32_t part = 0; part < lists_.size(); part++) {
      for (const OpenConnection& server : lists_[part].queued) CR_TRY(match_queued(part, server));
    }
    const bool any_is_unaccepted = last_id_ != 0;
    bool any_needs_drain = false;
    for (const auto& [addresses, end] : ends_) {
      if (!match_of(end).is_unaccepted) CR_TRY(match(addresses, end));
      any_needs_drain |= match_of(end).needs_drain;
    }
    for (ConnectionMatches& answer : answers_) {
      answer.any_needs_drain = any_needs_drain;
      answer.any_is_unaccepted = any_is_unaccepted;
    }
    return std::move(answers_);
  }

 private:
  ConnectionMatch& match_of(const End& end) { return answers_[end.part].matches[end.index]; }

  Status match_queued(uint32_t part, const OpenConnection& server) {
    const auto client = ends_.find(reversed(addresses_of(server)));
    if (client == ends_.end() || client->second.connection->unacknowledged != 0 ||
        client->second.connection->is_shut)
      return not_ready({part, 0, &server});
    match_of(client->second) = {.id = ++last_id_, .peer_part = part, .is_unaccepted = true};
    answers_[part].queued.push_back({.id = last_id_, .peer_part = client->second.part});
    return {};
  }

  Status match(const Addresses& addresses, const End& end) {
    const auto peer = ends_.find(reversed(addresses));
    if (peer == ends_.end()) {
      const bool may_be_the_jobs =
          unheld_.contains(reversed(addresses)) || listeners_.contains(addresses.second);
      return may_be_the_jobs && !end.connection->has_received_fin ? not_ready(end) : Status();
    }
    const uint64_t peers_id = match_of(peer->second).id;
    CR_ASSIGN(match_of(end),
              match_ends(end, peer->second, peers_id != 0 ? peers_id : ++last_id_, nodes_));
    return {};
  }

  Error not_ready(const End& end) const {
    return transient_failure(describe(end, nodes_),
                             " is not yet accepted, or is being closed; save again a little later");
  }

  std::span<const ConnectionList> lists_;
  std::span<const Node> nodes_;
  Vector<ConnectionMatches> answers_;
  std::map<Addresses, End> ends_;
  std::set<Addresses> unheld_;
  std::set<Endpoint> listeners_;
  uint64_t last_id_ = 0;
};

}  // namespace

Result<Vector<ConnectionMatches>> match_connections(std::span<const ConnectionList> lists,
                                                    std::span<const Node> nodes) {
  return ConnectionMatcher(lists, nodes).run();
}

Vector<WrittenBytesList> route_written_bytes(std::span<const WrittenBytesList> reports) {
  Vector<WrittenBytesList> answers(reports.size());
  for (const WrittenBytesList& report : reports) {
    for (const WrittenBytes& client : report.clients) {
      if (client.part < answers.size()) answers[client.part].clients.push_back(client);
    }
  }
  return answers;
}

Vector<FilePlan> plan_shared_files(std::span<const FileReport> reports) {
  Vector<FilePlan> plans(reports.size());
  std::set<Text> undone;
  std::set<String> directories;
  std::map<Text, size_t> owners;
  for (size_t part = 0; part < reports.size(); part++) {
    const FileReport& report = reports[part];
    plans[0].epochs.insert(plans[0].epochs.end(), report.epochs.begin(), report.epochs.end());
    undone.insert(report.undone_paths.begin(), report.undone_paths.end());
    directories.insert(report.changed_directories.begin(), report.changed_directories.end());
    for (const String& path : report.own_paths) {
      if (owners.try_emplace(path, part).second) plans[part].paths_to_roll_back.push_back(path);
    }
  }
  const auto is_undone = [&](Text path) {
    while (path.size() > 1 && !undone.contains(path)) path = directory_name(path);
    return path.size() > 1;
  };
  for (size_t part = 0; part < reports.size(); part++) {
    for (const Vector<String>* paths : {&reports[part].own_paths, &reports[part].other_paths}) {
      for (const String& path : *paths) {
        const auto owner = owners.find(path);
        if (is_undone(path) || (owner != owners.end() && owner->second != part))
          plans[part].undone_paths.push_back(path);
      }
    }
    std::ranges::sort(plans[part].undone_paths);
    plans[part].changed_directories.assign(directories.begin(), directories.end());
    plans[part].is_journal_missed = reports[part].lacks_journal && !undone.empty();
  }
  return plans;
}

}  // namespace cr
