#include "restart/supervisor/relay.h"

#include <algorithm>

#include "ckpt/job/option_values.h"
#include "ckpt/job/recognition.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/proc_stat.h"

namespace cr {
namespace {

// Two copies of a signal that are further apart were sent separately.
constexpr int64_t kSameSignal = 2 * kSecond;
// After this, an announced process id may have gone to a stranger.
constexpr int64_t kSenderMemory = kMinute;
// An eviction can be lost, but a repeat of one that failed makes it fail again.
constexpr int64_t kFirstRepeat = kSecond;
constexpr int64_t kLongestRepeat = 10 * kMinute;
// For the runtime to start in a leader that has called exec.
constexpr int64_t kRuntimePatience = 5 * kSecond;
constexpr int64_t kRuntimePoll = 2 * kMillisecond;

}  // namespace

void Relay::Unmatched::add() {
  const int64_t now = monotonic_now();
  count = now - latest < kSameSignal ? count + 1 : 1;
  latest = now;
}

bool Relay::Unmatched::take() {
  if (count == 0 || monotonic_now() - latest >= kSameSignal) return false;
  count--;
  return true;
}

Relay::Relay(int leader, const Settings& settings, const Channel& supervisor)
    : leader_(leader),
      evict_on_(settings.evict_on),
      triggers_(settings.evict_on | settings.save_on),
      supervisor_(supervisor) {}

void Relay::keeper_received(const Arrival& arrival) {
  if (queue_if_request(arrival)) return;
  const bool is_trigger = has_signal(triggers_, arrival.signal);
  // A scheduler signals the processes one by one, in no fixed order.
  if (is_trigger && at_supervisor_[arrival.signal].take()) return;
  at_keeper_[arrival.signal].add();
  if (is_trigger && !is_from_job(arrival)) {
    queue({RequestKind::kSignalled, static_cast<uint64_t>(arrival.signal)});
  }
}

void Relay::supervisor_received(const Arrival& arrival) {
  if (queue_if_request(arrival)) return;
  const bool sent_to_group = at_keeper_[arrival.signal].take();
  if (!has_signal(triggers_, arrival.signal)) {
    if (!sent_to_group || sys(SYS_getpgid, leader_) != sys(SYS_getpgid, 0)) forward(arrival);
    return;
  }
  if (sent_to_group) return;
  // From within a pid namespace the job cannot name the supervisor.
  if (own_pid() != 1 && is_from_job(arrival)) return forward(arrival);
  at_supervisor_[arrival.signal].add();
  queue({RequestKind::kSignalled, static_cast<uint64_t>(arrival.signal)});
}

void Relay::supervisor_woke() {
  const int64_t now = monotonic_now();
  for (Unmatched& copies : at_keeper_) copies.latest = now;
}

void Relay::note_sender(int pid) {
  const int64_t now = monotonic_now();
  std::erase_if(senders_, [&](const Sender& sender) {
    return sender.pid == pid || now - sender.announced > kSenderMemory;
  });
  senders_.push_back({pid, now});
}

bool Relay::was_sender(int pid) const {
  const int64_t now = monotonic_now();
  return std::any_of(senders_.begin(), senders_.end(), [&](const Sender& sender) {
    return sender.pid == pid && now - sender.announced <= kSenderMemory;
  });
}

int64_t Relay::send_requests() {
  const int64_t now = monotonic_now();
  int64_t pause = INT64_MAX;
  std::erase_if(pending_, [&](Pending& pending) {
    if (pending.due <= now && takes_control_signal(leader_)) {
      send_request(leader_, pending.request);
      if (pending.interval == 0) return true;
      pending.due = now + pending.interval;
      pending.interval = std::min(4 * pending.interval, kLongestRepeat);
    } else if (now - pending.due > kRuntimePatience) {
      give_up(pending.request);
      return true;
    }
    pause = std::min(pause, std::max(pending.due - now, kRuntimePoll));
    return false;
  });
  return pause == INT64_MAX ? -1 : pause;
}

bool Relay::queue_if_request(const Arrival& arrival) {
  if (arrival.signal != kControlSignal) return false;
  const std::optional<Request> request = as_request(arrival.info());
  if (request && request->kind <= RequestKind::kSignalled) queue(*request);
  return true;
}

bool Relay::is_from_job(const Arrival& arrival) const {
  if (arrival.sender == 0) return false;
  const Kinship kin = kinship(arrival.sender, own_pid());
  return kin == Kinship::kDescendant || (kin == Kinship::kGone && was_sender(arrival.sender));
}

void Relay::queue(const Request& request) {
  const int64_t now = monotonic_now();
  const auto same = std::find_if(pending_.begin(), pending_.end(), [&](const Pending& other) {
    return other.request.kind == request.kind && other.request.value == request.value;
  });
  const bool evicts = request.kind == RequestKind::kSignalled &&
                      has_signal(evict_on_, static_cast<int>(request.value));
  const int64_t interval = evicts ? kFirstRepeat : 0;
  if (same == pending_.end()) return pending_.push_back({request, now, interval});
  *same = {request, std::min(same->due, now), interval};
}

void Relay::forward(const Arrival& arrival) const {
  if (arrival.code != SI_QUEUE) {
    sys(SYS_kill, leader_, arrival.signal);
    return;
  }
  siginfo_t info = arrival.info();
  sys(SYS_rt_sigqueueinfo, leader_, arrival.signal, &info);
}

void Relay::give_up(const Request& request) const {
  const Result<ProcessStat> leader = read_stat(leader_);
  const String reason = cat("cannot save the job: it has become ",
                            quote(leader.ok() ? Text(leader->name) : "another program"),
                            ", which ckpt's runtime cannot enter; is it static or set-uid?");
  if (request.kind != RequestKind::kSignalled) {
    return send_reply(request.value, Reply::kFailed, reason);
  }
  const auto signal = static_cast<int>(request.value);
  const bool evicts = has_signal(evict_on_, signal);
  const String outcome = evicts ? cat(" It gets ", signal_name(signal), " itself.") : String();
  send_note(supervisor_, {.kind = Note::Kind::kWarning, .text = cat(reason, outcome)});
  if (evicts) forward({.signal = signal});
}

}  // namespace cr
