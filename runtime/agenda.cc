#include "runtime/agenda.h"

#include <algorithm>
#include <new>

#include "ckpt/sys/futex.h"
#include "runtime/aside.h"
#include "runtime/job.h"

namespace cr {
namespace {

constexpr int64_t kNoDeadline = INT64_MAX;
constexpr int64_t kFirstAutoSave = 5 * kMinute;
constexpr int64_t kShortestAutoPeriod = 10 * kMinute;
constexpr int64_t kAutoPeriodPerCost = 100;
constexpr int64_t kRetryOfFailedStop = kMinute;
// Lets the job take a step between one checkpoint and the next.
constexpr int64_t kShortestDelay = 50 * kMicrosecond;
constexpr int64_t kBurstLength = kSecond;

// A scheduler signals every process of the job at once, and each passes the signal on. The same
// signal from another process is an echo; from the same process again it is a new request.
class Burst {
 public:
  bool is_echo(int signal, int reporter, int64_t now) {
    const auto reporters = std::span(reporters_, count_);
    const bool echo = signal == signal_ && (is_open_ || now < ends_) &&
                      std::find(reporters.begin(), reporters.end(), reporter) == reporters.end();
    if (!echo) *this = Burst(signal);
    if (count_ < std::size(reporters_)) reporters_[count_++] = reporter;
    return echo;
  }

  // Processes that were stopped for the checkpoint report only now.
  void close(int64_t now) {
    if (std::exchange(is_open_, false)) ends_ = now + kBurstLength;
  }

  Burst() = default;

 private:
  explicit Burst(int signal) : signal_(signal), is_open_(true) {}

  int signal_ = 0;
  bool is_open_ = false;
  int64_t ends_ = 0;
  size_t count_ = 0;
  int reporters_[128] = {};
};

struct Agenda {
  Mutex mutex;
  bool is_wanted = false;
  Order wanted;
  int64_t not_before = 0;
  uint64_t seen_requesters[128] = {};
  size_t seen_count = 0;
  Burst burst;
  int64_t period = kNever;
  bool periodic_saves_exit = false;
  int64_t next_periodic = kNoDeadline;
  int64_t stop_at = kNoDeadline;
  int timer = -1;
};

constinit Agenda agenda;

void want(bool exit) {
  agenda.is_wanted = true;
  agenda.wanted.exit |= exit;
}

bool add_requester(Order& order, uint64_t requester) {
  if (order.requester_count == std::size(order.requesters)) return false;
  order.requesters[order.requester_count++] = requester;
  return true;
}

// False if there is no room for it yet; it will ask again.
bool accept(const Request& request) {
  const Locked locked(agenda.mutex);
  if (request.kind == RequestKind::kSignalled) {
    const auto signal = static_cast<int>(request.value);
    if (!agenda.burst.is_echo(signal, request.sender, monotonic_now())) {
      want(has_signal(job.membership.evict_on, signal));
    }
    return false;
  }
  auto& seen = agenda.seen_requesters;
  if (request.value != 0) {
    if (std::find(std::begin(seen), std::end(seen), request.value) != std::end(seen)) return true;
    if (!add_requester(agenda.wanted, request.value)) return false;
    seen[agenda.seen_count++ % std::size(seen)] = request.value;
  }
  want(request.kind == RequestKind::kEvict);
  return request.value != 0;
}

void turn_deadlines_into_wants(int64_t now) {
  if (now >= agenda.next_periodic) {
    agenda.next_periodic = kNoDeadline;
    want(agenda.periodic_saves_exit);
  }
  if (now >= agenda.stop_at) {
    agenda.stop_at = now + kRetryOfFailedStop;
    want(true);
  }
}

int64_t after(int64_t start, int64_t delay) {
  return delay > kNoDeadline - start ? kNoDeadline : start + delay;
}

bool make_timer() {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = kControlSignal;
  int id = -1;
  if (sys(SYS_timer_create, CLOCK_MONOTONIC, &event, &id) == 0) agenda.timer = id;
  return agenda.timer >= 0;
}

}  // namespace

uint64_t member_as_requester(int pid, uint32_t call_number) {
  return uint64_t{call_number} << 32 | static_cast<uint64_t>(pid) << 1;
}

void tell_requester(uint64_t requester, Reply reply, Text message) {
  if (requester % 2 != 0) return send_reply(requester, reply, message);
  if (reply == Reply::kHeard) return;
  send_request(static_cast<int>(static_cast<uint32_t>(requester) >> 1),
               {RequestKind::kAnswer, static_cast<uint64_t>(reply)});
}

void start_agenda(const JobContext& context) {
  const Settings& settings = context.settings;
  {
    const Locked locked(agenda.mutex);
    agenda.period = settings.every;
    agenda.periodic_saves_exit = settings.periodic_saves_exit;
    agenda.next_periodic = agenda.stop_at = kNoDeadline;
    // From the start of the run, so that a script which execs one step after another is still
    // saved.
    if (settings.every != kNever) {
      agenda.next_periodic = after(context.run_started,
                                   settings.every == kEveryAuto ? kFirstAutoSave : settings.every);
    }
    if (settings.stop_after != kNever)
      agenda.stop_at = after(context.run_started, settings.stop_after);
  }
  arm_agenda_timer(true);
}

void forget_agenda() { new (&agenda) Agenda; }

void note_request(const Request& request) {
  if (accept(request)) run_aside([&] { tell_requester(request.value, Reply::kHeard, {}); });
}

bool is_checkpoint_due() {
  const Locked locked(agenda.mutex);
  const int64_t now = monotonic_now();
  turn_deadlines_into_wants(now);
  return agenda.is_wanted && now >= agenda.not_before;
}

bool is_checkpoint_wanted() { return __atomic_load_n(&agenda.is_wanted, __ATOMIC_SEQ_CST); }

void take_order(Order& order) {
  const Locked locked(agenda.mutex);
  order = agenda.wanted;
  agenda.wanted.exit = agenda.is_wanted = false;
  agenda.wanted.requester_count = 0;
}

void put_back(const Order& order, int64_t delay) {
  const Locked locked(agenda.mutex);
  want(order.exit);
  agenda.not_before = monotonic_now() + delay;
  for (uint64_t requester : std::span(order.requesters, order.requester_count)) {
    // Forgotten, it is taken as new when it asks again.
    if (!add_requester(agenda.wanted, requester)) {
      std::replace(std::begin(agenda.seen_requesters), std::end(agenda.seen_requesters), requester,
                   uint64_t{0});
    }
  }
}

void note_checkpoint_ended(int64_t cost) {
  const Locked locked(agenda.mutex);
  const int64_t now = monotonic_now();
  agenda.burst.close(now);
  if (agenda.period == kNever) return;
  agenda.next_periodic = after(now, agenda.period == kEveryAuto
                                        ? std::max(kShortestAutoPeriod, kAutoPeriodPerCost * cost)
                                        : agenda.period);
}

void arm_agenda_timer(bool may_serve) {
  const Locked locked(agenda.mutex);
  int64_t deadline = std::min(agenda.next_periodic, agenda.stop_at);
  if (agenda.is_wanted && may_serve) deadline = std::min(deadline, agenda.not_before);
  if (deadline == kNoDeadline) return;
  if (agenda.timer < 0 && !make_timer()) {
    write_log_line("warning: ",
                   "cannot make a timer, so checkpoints will be missed; raise ulimit -i");
    return;
  }
  const itimerspec setting{.it_value =
                               to_timespec(std::max(deadline, monotonic_now() + kShortestDelay))};
  sys(SYS_timer_settime, agenda.timer, TIMER_ABSTIME, &setting, nullptr);
}

int agenda_timer() { return agenda.timer; }

}  // namespace cr
