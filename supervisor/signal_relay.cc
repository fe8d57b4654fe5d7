#include "supervisor/signal_relay.h"

#include <algorithm>

#include "ckpt/job/option_values.h"
#include "ckpt/proc/stat.h"
#include "ckpt/protocol/recognition.h"
#include "ckpt/sys/clock.h"

namespace cr {
namespace {

// After this, an announced process id may belong to a process outside the job.
constexpr int64_t kSenderMemory = kMinute;
// A request to evict can be lost, so it is repeated. But the repeat of an eviction that has failed
// fails again, so the interval grows.
constexpr int64_t kFirstRepeat = kSecond;
constexpr int64_t kLongestRepeat = 10 * kMinute;
// How long a request waits for the runtime to start in a leader that has called exec.
constexpr int64_t kRuntimeStartTimeout = 5 * kSecond;
// How long a request waits for the leader's first thread before it is sent to the whole process.
constexpr int64_t kFirstThreadTimeout = 200 * kMillisecond;
constexpr int64_t kFastestPoll = 500 * kMicrosecond;
constexpr int64_t kSlowestPoll = 20 * kMillisecond;

}  // namespace

SignalRelay::SignalRelay(int leader, int ancestor, const Settings& settings,
                         const Channel& supervisor, UnprotectedProcesses& unprotected)
    : leader_(leader),
      ancestor_(ancestor),
      evict_on_(settings.evict_on),
      triggers_(settings.evict_on | settings.save_on),
      supervisor_(supervisor),
      unprotected_(unprotected) {}

void SignalRelay::keeper_received(const ReceivedSignal& received) {
  if (queue_if_request(received)) return;
  const bool is_trigger = has_signal(triggers_, received.signal);
  const bool is_from_outside = is_trigger && !is_from_job(received);
  if (is_from_outside) unprotected_.note_broadcast(received.signal);
  // A scheduler signals the processes one by one, in no fixed order.
  if (is_trigger && at_supervisor_[received.signal].match(monotonic_now())) return;
  at_keeper_[received.signal].add(monotonic_now());
  if (is_from_outside) {
    queue({RequestKind::kTrigger, static_cast<uint64_t>(received.signal)});
  }
}

void SignalRelay::supervisor_received(const ReceivedSignal& received) {
  if (queue_if_request(received)) return;
  const bool sent_to_group = at_keeper_[received.signal].match(monotonic_now());
  if (!has_signal(triggers_, received.signal)) {
    if (!sent_to_group || sys(SYS_getpgid, leader_) != sys(SYS_getpgid, 0)) forward(received);
    return;
  }
  if (sent_to_group) return;
  // A trigger signal that the job has sent to the supervisor keeps its ordinary meaning. A job in a
  // pid namespace, whose keeper has the id 1, cannot name the supervisor and so is never the
  // sender.
  if (own_pid() != 1 && is_from_job(received)) return forward(received);
  at_supervisor_[received.signal].add(monotonic_now());
  unprotected_.note_trigger(received.signal);
  queue({RequestKind::kTrigger, static_cast<uint64_t>(received.signal)});
}

void SignalRelay::member_received(int signal) {
  if (!has_signal(triggers_, signal)) return;
  unprotected_.note_trigger(signal);
  // A leader without the runtime has dropped the member's request.
  if (unprotected_.contains(leader_)) queue({RequestKind::kTrigger, static_cast<uint64_t>(signal)});
}

void SignalRelay::supervisor_woke() {
  const int64_t now = monotonic_now();
  for (UnmatchedCopies& copies : at_keeper_) copies.renew(now);
}

void SignalRelay::note_sender(int pid) {
  const int64_t now = monotonic_now();
  std::erase_if(senders_, [&](const Sender& sender) {
    return sender.pid == pid || now - sender.announced > kSenderMemory;
  });
  senders_.push_back({pid, now});
  unprotected_.note_own_signal();
}

bool SignalRelay::was_sender(int pid) const {
  const int64_t now = monotonic_now();
  return std::any_of(senders_.begin(), senders_.end(), [&](const Sender& sender) {
    return sender.pid == pid && now - sender.announced <= kSenderMemory;
  });
}

int64_t SignalRelay::send_requests() {
  const int64_t now = monotonic_now();
  int64_t pause = INT64_MAX;
  std::erase_if(pending_, [&](Pending& pending) {
    if (pending.due <= now && try_to_send(pending.request, now - pending.due)) {
      delivered_[delivered_count_++ % delivered_.size()] = pending.request.value;
      if (pending.interval == 0) return true;
      pending.is_repeat = true;
      pending.due = now + pending.interval;
      pending.interval = std::min(4 * pending.interval, kLongestRepeat);
    } else if (now - std::max(pending.due, pending.timeout_restarted_at) > kRuntimeStartTimeout) {
      if (give_up_if_undeliverable(pending)) return true;
      pending.timeout_restarted_at = now;
    }
    // The longer a request has waited, the less often the leader is polled.
    const int64_t poll = std::clamp((now - pending.due) / 50, kFastestPoll, kSlowestPoll);
    pause = std::min(pause, pending.due > now ? pending.due - now : poll);
    return false;
  });
  return pause;
}

// True if the request is to be dropped. A trigger is kept while the leader may yet take it.
bool SignalRelay::give_up_if_undeliverable(Pending& pending) const {
  const char state = read_stat(leader_).value_or({}).state;
  const RuntimePresence runtime = find_runtime(leader_);
  if (state == 'T' || state == 't' || runtime == RuntimePresence::kInTransit ||
      is_busy_with_image(leader_)) {
    return false;
  }
  const bool has_runtime = runtime == RuntimePresence::kPresent;
  // A repeat that cannot be delivered is not reported, because the leader blocks the control signal
  // while it serves the original request, perhaps in a slow hook.
  const bool is_news = !std::exchange(pending.is_reported, true) && !pending.is_repeat;
  if (is_news || !has_runtime) report_undeliverable(pending.request, has_runtime);
  return !has_runtime || pending.request.kind != RequestKind::kTrigger;
}

// Returns whether the request was sent. It is not sent while the leader blocks the control signal,
// since the signal would stay pending even after the request had been refused.
bool SignalRelay::try_to_send(const Request& request, int64_t waited) const {
  // A signal for the whole process can wake one thread and be taken by another that is leaving a
  // checkpoint. The woken thread's wait would then fail with EINTR, so the request goes to the
  // first thread if that can take it.
  const bool has_first_thread = read_stat(leader_).value_or({}).state != 'Z';
  const bool to_first_thread =
      has_first_thread && !has_signal(read_signal_masks(leader_).blocked, kControlSignal);
  if (!to_first_thread &&
      ((has_first_thread && waited < kFirstThreadTimeout) || blocks_control_signal(leader_))) {
    return false;
  }
  if (find_runtime(leader_) != RuntimePresence::kPresent) return false;
  const siginfo_t info = request_info(request);
  if (to_first_thread) {
    sys(SYS_rt_tgsigqueueinfo, leader_, leader_, kControlSignal, &info);
  } else {
    send_request(leader_, request);
  }
  return true;
}

bool SignalRelay::queue_if_request(const ReceivedSignal& received) {
  if (received.signal != kControlSignal) return false;
  const std::optional<Request> request = as_request(received.info());
  if (request && request->protocol > kRequestProtocol) {
    refuse_protocol(*request);
  } else if (request && asks_for_checkpoint(*request)) {
    queue(*request);
  }
  return true;
}

bool SignalRelay::is_from_job(const ReceivedSignal& received) const {
  if (received.sender == 0) return false;
  const Ancestry kin = check_ancestry(received.sender, ancestor_);
  return kin == Ancestry::kDescendant || (kin == Ancestry::kGone && was_sender(received.sender));
}

void SignalRelay::queue(const Request& request) {
  const int64_t now = monotonic_now();
  const auto same = std::find_if(pending_.begin(), pending_.end(), [&](const Pending& other) {
    return other.request.kind == request.kind && other.request.value == request.value;
  });
  const bool evicts = request.kind == RequestKind::kTrigger &&
                      has_signal(evict_on_, static_cast<int>(request.value));
  const int64_t interval = evicts ? kFirstRepeat : 0;
  const bool is_repeat =
      request.kind != RequestKind::kTrigger && std::ranges::count(delivered_, request.value) != 0;
  if (same == pending_.end()) {
    return pending_.push_back(
        {.request = request, .due = now, .interval = interval, .is_repeat = is_repeat});
  }
  same->due = std::min(same->due, now);
  same->interval = interval;
}

void SignalRelay::forward(const ReceivedSignal& received) const {
  if (received.code != SI_QUEUE) {
    sys(SYS_kill, leader_, received.signal);
    return;
  }
  siginfo_t info = received.info();
  sys(SYS_rt_sigqueueinfo, leader_, received.signal, &info);
}

void SignalRelay::report_undeliverable(const Request& request, bool has_runtime) const {
  const String name = quote(read_stat(leader_).value_or({.name = "another program"}).name);
  const String reason =
      has_runtime
          ? cat("cannot save the job: ", name,
                " does not take signal 33, which it blocks by a raw ",
                "system call or in a checkpoint hook; it can be saved once it has moved on.")
          : cat("cannot save the job: it has become ", name,
                ", which ckpt's runtime cannot enter; ",
                "is it 32-bit or set-uid, or has it lost LD_PRELOAD?");
  if (request.kind != RequestKind::kTrigger) {
    return send_reply(request.value, Reply::kFailed, reason);
  }
  const auto signal = static_cast<int>(request.value);
  const bool forwards = has_signal(evict_on_, signal) && !has_runtime;
  send_warning(supervisor_, cat(reason, forwards ? cat(" It gets ", signal_name(signal), " itself.")
                                                 : String()));
  if (!forwards) return;
  unprotected_.note_forwarded(leader_, signal);
  forward({.signal = signal});
}

}  // namespace cr
