#include "cli/nodes/coordinator.h"

#include <sys/wait.h>
#include <unistd.h>

#include <set>

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/sys/clock.h"
#include "cli/jobs/part_files.h"
#include "cli/nodes/barrier_answers.h"

namespace cr {
namespace {

using MessageKind = NodeMessage::Kind;

// Time is counted in ticks that the coordinator has lived through, so that a suspension of the
// whole job makes nothing time out.
constexpr int64_t kTick = kSecond;
constexpr int kTicksToBegin = 10;
// An agent that has not answered for this long, while the job waits for it, counts as lost.
constexpr int kTicksToAnswer = 60;
// A killed process may take long to give its memory back.
constexpr int kTicksToEnd = 30;
constexpr unsigned kTicketBitsPerRun = 44;

struct Peer {
  Connection agent;
  std::optional<uint64_t> attempt;  // Set while the part is in the current round.
  std::optional<Bytes> report;      // Set while it waits at the current barrier.
  int silent_ticks = 0;
  bool has_ended = false;
};

class Coordinator {
 public:
  Coordinator(const JobContext& context, Vector<Connection> agents, Vector<Node> nodes,
              Manifest manifest)
      : context_(context),
        nodes_(std::move(nodes)),
        manifest_(std::move(manifest)),
        last_ticket_(uint64_t{context.restart_count} << kTicketBitsPerRun),
        round_(context.restart_count != 0 ? Round::kRestart : Round::kNone) {
    for (Connection& agent : agents) peers_.push_back({std::move(agent)});
  }

  void run() {
    for (int64_t last_tick = monotonic_now(); !is_over();) {
      Vector<pollfd> watched;
      for (const Peer& peer : peers_) watched.push_back(peer.agent.interest());
      wait_for(watched, round_ == Round::kNone && !is_ending_ ? -1 : kTick);
      for (size_t part = 0; part < peers_.size(); part++) {
        if (watched[part].revents != 0) serve(part);
      }
      if (monotonic_now() - last_tick < kTick) continue;
      last_tick = monotonic_now();
      tick();
    }
    await_removal();
    send(0, {.kind = MessageKind::kEnd, .record = failure_});
    peers_[0].agent.finish_sending(kTick);
  }

 private:
  // A round is the way of all parts through the barriers of one checkpoint or restart.
  enum class Round : uint8_t { kNone, kRestart, kBeginning, kSaving, kCommitting };

  bool is_over() const {
    return is_ending_ && (ticks_ > kTicksToEnd ||
                          std::all_of(peers_.begin() + 1, peers_.end(),
                                      [](const Peer& peer) { return !peer.agent.is_open(); }));
  }

  void send(size_t part, const NodeMessage& message) {
    if (peers_[part].agent.is_open()) peers_[part].agent.send(message);
  }

  void serve(size_t part) {
    Peer& peer = peers_[part];
    while (peer.agent.is_open()) {
      Result<std::optional<NodeMessage>> message = peer.agent.receive<NodeMessage>();
      if (message.ok() && !*message) return;
      peer.silent_ticks = 0;
      if (message.ok()) {
        handle(part, **message);
      } else {
        peer.agent = {};
        if (!peer.has_ended) lose(part, "its agent is gone");
      }
    }
  }

  void handle(size_t part, NodeMessage& message) {
    if (message.kind == MessageKind::kTicket)
      send(part, {.kind = MessageKind::kTicket, .ticket = ++last_ticket_});
    if (message.kind == MessageKind::kLog) log_line_of(part, text_of(message.record));
    if (message.kind == MessageKind::kArrive && !is_ending_) arrive(part, message);
    if (message.kind == MessageKind::kAbort && peers_[part].attempt == message.attempt)
      note_failed_save(part, decode<PartFailure>(message.record).value_or({}));
    if (message.kind == MessageKind::kFinish) end_all();
    if (message.kind != MessageKind::kEnded) return;
    peers_[part].has_ended = true;
    if (!message.record.empty()) {
      Error error = decode<PartFailure>(message.record).value_or({}).error;
      error.code == kNodeLost ? lose(part, error.message) : fail(on_node(part, std::move(error)));
    }
  }

  // Many nodes have the same thing to say, and once is enough.
  void log_line_of(size_t part, Text line) {
    constexpr Text kPrefix = "ckpt: ";
    if (line.starts_with(kPrefix)) line.remove_prefix(kPrefix.size());
    if (!failure_.empty() || !logged_.emplace(line).second) return;
    write_log_line(cat("on ", printable(nodes_[part].name), ": "), line);
  }

  PartFailure on_node(size_t part, Error error) const {
    if (part != 0) error.message = cat("on ", printable(nodes_[part].name), ": ", error.message);
    return {std::move(error), nodes_[part].name};
  }

  void lose(size_t part, Text cause) {
    fail({{.message = cat("the job has lost the node ", printable(nodes_[part].name), " (", cause,
                          "), so it ends. Its last image, if any, is intact; run the same command "
                          "to go on from there"),
           .code = kNodeLost},
          nodes_[part].name});
  }

  void fail(const PartFailure& failure) {
    if (is_evicted_ || !failure_.empty()) return;
    failure_ = encode(failure);
    send(0, {.kind = MessageKind::kEnd, .record = failure_});
    end_all();
  }

  // Evicted parts end by themselves, once they have removed their old epochs.
  void end_all() {
    if (std::exchange(is_ending_, true)) return;
    round_ = Round::kNone;
    ticks_ = 0;
    for (size_t part = 1; part < peers_.size() && !is_evicted_; part++)
      send(part, {.kind = MessageKind::kEnd, .record = failure_});
  }

  void tick() {
    ticks_++;
    for (size_t part = 0; part < peers_.size(); part++) {
      Peer& peer = peers_[part];
      if (is_ending_ && ticks_ > kTicksToEnd && part != 0 && !peer.has_ended)
        lose(part, "its agent does not answer");
      if (round_ == Round::kNone) continue;
      send(part, {.kind = MessageKind::kPing});
      if (++peer.silent_ticks > kTicksToAnswer) lose(part, "its agent does not answer");
      if (round_ == Round::kBeginning && ticks_ > kTicksToBegin && !peer.attempt)
        abort_round(on_node(
            part, transient_failure("the job does not stop for the checkpoint; ask again")));
    }
  }

  void note_failed_save(size_t part, PartFailure failure) {
    // From here on only the head decides.
    if (round_ == Round::kCommitting && part != 0) return;
    // The head may have committed an eviction, after which no part may run on.
    if (round_ == Round::kCommitting && evicts_ && failure.error.code == ESRCH)
      return lose(part, failure.error.message);
    abort_round(on_node(part, std::move(failure.error)));
  }

  void abort_round(const PartFailure& failure) {
    for (size_t part = 0; part < peers_.size(); part++)
      send(
          part,
          {MessageKind::kAbort, peers_[part].attempt.value_or(UINT64_MAX), {}, 0, encode(failure)});
    close_round();
  }

  void close_round() {
    round_ = Round::kNone;
    for (Peer& peer : peers_) {
      peer.attempt.reset();
      peer.report.reset();
    }
  }

  // Returns false if the part has come for a checkpoint that is over.
  bool begin_round(size_t part, const NodeMessage& arrival) {
    if (round_ == Round::kBeginning) return true;
    if (round_ != Round::kNone || decode<SaveRequest>(arrival.record).value_or({}).is_invitation) {
      send(part, {MessageKind::kAbort,
                  arrival.attempt,
                  {},
                  0,
                  encode(PartFailure{transient_failure("the other nodes are not ready")})});
      return false;
    }
    round_ = Round::kBeginning;
    ticks_ = 0;
    barriers_ = 0;
    own_time_ = 0;
    logged_.clear();
    for (size_t other = 0; other < peers_.size(); other++) {
      if (other != part) send(other, {.kind = MessageKind::kInvite});
    }
    return true;
  }

  void arrive(size_t part, NodeMessage& arrival) {
    Peer& peer = peers_[part];
    if (round_ == Round::kRestart ||
        (arrival.barrier == Barrier::kBegun && begin_round(part, arrival)))
      peer.attempt = arrival.attempt;
    if (peer.attempt != arrival.attempt) return;
    peer.report = std::move(arrival.record);
    if (arrival.barrier != Barrier::kCommitted &&
        !std::ranges::all_of(peers_, [](const Peer& each) { return each.report.has_value(); }))
      return;
    const int64_t start = monotonic_now();
    const Result<Vector<Bytes>> answers = answer(arrival.barrier);
    if (!answers.ok()) return abort_round({answers.error()});
    for (size_t other = 0; other < peers_.size(); other++) {
      peers_[other].report.reset();
      send(other, {MessageKind::kRelease, peers_[other].attempt.value_or(0), arrival.barrier, 0,
                   (*answers)[other]});
    }
    barriers_++;
    own_time_ += monotonic_now() - start;
    if (arrival.barrier == Barrier::kCommitted) return finish_save();
    if (arrival.barrier == Barrier::kRefilled && round_ == Round::kRestart) close_round();
  }

  template <class Record>
  Vector<Record> reports() const {
    Vector<Record> all;
    for (const Peer& peer : peers_)
      all.push_back(decode<Record>(peer.report.value_or(Bytes())).value_or({}));
    return all;
  }

  template <class Record>
  static Vector<Bytes> encode_each(const Vector<Record>& records) {
    Vector<Bytes> all;
    for (const Record& record : records) all.push_back(encode(record));
    return all;
  }

  Result<Vector<Bytes>> answer(Barrier barrier) {
    Vector<Bytes> answers(peers_.size());
    if (barrier == Barrier::kBegun) return encode_each(plan_save());
    if (barrier == Barrier::kOpened) return encode_each(plan_shared_files(reports<FileReport>()));
    if (barrier == Barrier::kAccepted)
      return encode_each(route_written_bytes(reports<WrittenBytesList>()));
    if (barrier == Barrier::kWritten) answers[0] = encode(make_manifest());
    if (barrier == Barrier::kPortsBound)
      std::ranges::fill(answers, encode(AllBoundPorts{reports<BoundPorts>()}));
    if (barrier != Barrier::kConnectionsListed) return answers;
    CR_ASSIGN(const Vector<ConnectionMatches> matches,
              match_connections(reports<ConnectionList>(), nodes_));
    return encode_each(matches);
  }

  Vector<SavePlan> plan_save() {
    round_ = Round::kSaving;
    evicts_ = std::ranges::any_of(reports<SaveRequest>(), &SaveRequest::evicts);
    const String directory = cat(parts_directory_of(context_.image), '/');
    const Hex number{random_nonce()};
    Vector<SavePlan> plans(peers_.size(), {.evicts = evicts_});
    for (size_t part = 1; part < plans.size(); part++) {
      const Text previous = base_name(manifest_.parts[part].file);
      plans[part].new_file = cat(directory, part, '.', number);
      plans[part].previous_file =
          previous.empty() ? plans[part].new_file : cat(directory, previous);
    }
    return plans;
  }

  const Manifest& make_manifest() {
    round_ = Round::kCommitting;
    next_manifest_ = {reports<SavedPart>(), String(base_name(parts_directory_of(context_.image)))};
    for (size_t part = 0; part < peers_.size(); part++) {
      next_manifest_.parts[part].first_node = manifest_.parts[part].first_node;
      next_manifest_.parts[part].saved_on = nodes_[part].name;
    }
    return next_manifest_;
  }

  void finish_save() {
    log_debug("checkpoint: ", peers_.size(), " nodes passed ", barriers_,
              " barriers, which took the coordinator ", human_duration(own_time_));
    close_round();
    is_evicted_ = evicts_;
    manifest_ = std::move(next_manifest_);
    remove_in_background(list_unused_parts(context_.image, manifest_, context_.settings.keep));
  }

  // Removing many large files takes long, and meanwhile the ranks need tickets.
  void remove_in_background(const Vector<String>& paths) {
    await_removal();
    remover_ = paths.empty() ? -1 : fork();
    if (remover_ != 0) return;
    close_all_except({});
    for (const String& path : paths) unlink(path.c_str());
    _exit(0);
  }

  void await_removal() {
    if (remover_ > 0) waitpid(std::exchange(remover_, -1), nullptr, 0);
  }

  const JobContext& context_;
  Vector<Peer> peers_;
  Vector<Node> nodes_;
  Manifest manifest_;  // That of the last checkpoint. Before the first, it only has the nodes.
  Manifest next_manifest_;
  uint64_t last_ticket_;
  Round round_;
  int ticks_ = 0;  // Since the round or the end began.
  int remover_ = -1;
  int barriers_ = 0;
  int64_t own_time_ = 0;
  bool evicts_ = false;
  bool is_evicted_ = false;
  bool is_ending_ = false;
  Bytes failure_;  // An encoded PartFailure, once the job has failed.
  std::set<String> logged_;
};

}  // namespace

void coordinate(const JobContext& context, Vector<Connection> agents, Vector<Node> nodes,
                Manifest manifest) {
  Coordinator(context, std::move(agents), std::move(nodes), std::move(manifest)).run();
}

}  // namespace cr
