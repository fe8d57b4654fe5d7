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

}  // namespace

Result<Vector<ConnectionMatches>> match_connections(std::span<const ConnectionList> lists,
                                                    std::span<const Node> nodes) {
  std::set<std::pair<Endpoint, Endpoint>> unheld;
  std::map<std::pair<Endpoint, Endpoint>, End> ends;
  Vector<ConnectionMatches> answers(lists.size());
  for (uint32_t part = 0; part < lists.size(); part++) {
    for (const OpenConnection& connection : lists[part].connections) {
      ends.try_emplace({Endpoint::of(connection.local), Endpoint::of(connection.remote)},
                       End{part, answers[part].matches.size(), &connection});
      answers[part].matches.emplace_back();
    }
    for (const OpenConnection& end : lists[part].unheld)
      unheld.emplace(Endpoint::of(end.local), Endpoint::of(end.remote));
  }
  uint64_t last_id = 0;
  bool any_needs_drain = false;
  for (const auto& [addresses, end] : ends) {
    const auto peer = ends.find({addresses.second, addresses.first});
    if (peer == ends.end()) {
      if (end.connection->has_received_fin || !unheld.contains({addresses.second, addresses.first}))
        continue;
      return transient_failure(
          describe(end, nodes),
          " is not yet accepted, or is being closed; save again a little later");
    }
    const uint64_t peers_id = answers[peer->second.part].matches[peer->second.index].id;
    ConnectionMatch& match = answers[end.part].matches[end.index];
    CR_ASSIGN(match, match_ends(end, peer->second, peers_id != 0 ? peers_id : ++last_id, nodes));
    any_needs_drain |= match.needs_drain;
  }
  for (ConnectionMatches& answer : answers) answer.any_needs_drain = any_needs_drain;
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
