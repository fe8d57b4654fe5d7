#include "supervisor/unprotected_processes.h"

#include <sys/wait.h>

#include <algorithm>

#include "ckpt/job/option_values.h"
#include "ckpt/proc/processes.h"
#include "ckpt/proc/stat.h"
#include "ckpt/protocol/recognition.h"
#include "ckpt/protocol/request.h"
#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/sys/clock.h"
#include "supervisor/keeper_channel.h"

namespace cr {
namespace {

constexpr int64_t kRefreshInterval = 50 * kMillisecond;
// A program that ends sooner only delays a checkpoint, and is not worth a warning.
constexpr int64_t kWarnAfter = kSecond;
// search_tree() finds programs that were started without libc, which no wrapper announces. The
// searches are spaced so that they take at most a thousandth of the time.
constexpr int64_t kShortestSearchInterval = 2 * kSecond;
constexpr int64_t kSearchIntervalPerCost = 1000;
// If a process ends in any way this shortly before a trigger reaches the keeper, the trigger may be
// the cause.
constexpr int64_t kCoincidence = 100 * kMillisecond;
// When a trigger signal has killed a process, the keeper waits this long for a trigger from outside
// that would explain the death. It remembers the death for twice as long.
constexpr int64_t kWaitForTrigger = 2 * kSecond;
constexpr int64_t kDeathMemory = 2 * kWaitForTrigger;
// How long a process may take to act on a trigger.
constexpr int64_t kLongestReaction = 10 * kSecond;
// After this, the id of a process that a trigger has reached may have been reused.
constexpr int64_t kBroadcastMemory = kMinute;

// /proc shows the exit status of a zombie as 0 if the reader may not trace it, as with a set-uid
// program. Reading this link needs the same permission.
bool may_read_exit_status(int pid) { return read_link(cat("/proc/", pid, "/ns/user")).ok(); }

// The runtime blocks the control signal and the triggers across each exec that it makes. If
// posix_spawn() is given a mask, glibc takes the control signal out of it. Only an older glibc
// has that signal ignored instead, so its action tells nothing.
bool may_be_loading_runtime(const SignalMasks& masks, SignalSet triggers) {
  return has_signal(masks.blocked, kControlSignal) || (masks.blocked & triggers) == triggers;
}

}  // namespace

UnprotectedProcesses::UnprotectedProcesses(int ancestor, const Settings& settings,
                                           const Channel& supervisor)
    : ancestor_(ancestor),
      evict_on_(settings.evict_on),
      triggers_(settings.evict_on | settings.save_on),
      supervisor_(supervisor),
      next_search_(monotonic_now()) {}

void UnprotectedProcesses::add(int pid) {
  if (contains(pid)) return;
  const int64_t now = monotonic_now();
  entries_.push_back({.pid = pid, .is_certain = true, .first_seen = now, .last_seen = now});
}

// posix_spawn() can name its child only once that runs, so a trigger may have come first.
void UnprotectedProcesses::note_announced(int pid) {
  const bool was_known = contains(pid);
  add(pid);
  for (Entry& entry : entries_) {
    if (entry.pid != pid || entry.end != End::kNone) continue;
    entry.is_certain = true;
    if (was_known || entry.first_seen - broadcast_.time > kBroadcastMemory ||
        std::ranges::count(broadcast_.reached, pid) == 0) {
      continue;
    }
    entry.received = broadcast_.signal;
    entry.received_at = broadcast_.time;
  }
}

bool UnprotectedProcesses::contains(int pid) const {
  return std::ranges::any_of(
      entries_, [&](const Entry& entry) { return entry.pid == pid && entry.end == End::kNone; });
}

void UnprotectedProcesses::set_end(Entry& entry, bool killed_by_trigger) const {
  const bool by_job = own_signal_at_ && entry.last_seen - *own_signal_at_ < kWaitForTrigger;
  entry.end = End::kOrdinary;
  if (killed_by_trigger) entry.end = by_job ? End::kByJob : End::kByTriggerSignal;
}

// A process may die of an eviction signal without ever having been seen: a short-lived one that was
// started without libc, or one that has removed the runtime's handler.
void UnprotectedProcesses::add_if_killed_by_broadcast(int pid) {
  const bool may_be_jobs_doing =
      (own_signal_at_ && *own_signal_at_ > zombies_listed_at_ - kWaitForTrigger) ||
      std::ranges::count(killed_zombies_, pid) != 0;
  if (is_eviction_fresh() && !may_be_jobs_doing) add(pid);
}

bool UnprotectedProcesses::is_eviction_fresh() const {
  return eviction_at_ && monotonic_now() - *eviction_at_ < kWaitForTrigger;
}

void UnprotectedProcesses::note_end(int pid, bool killed_by_trigger) {
  if (killed_by_trigger) {
    add_if_killed_by_broadcast(pid);
    last_killed_ = {pid, monotonic_now()};
  }
  for (Entry& entry : entries_) {
    if (entry.pid != pid || entry.end > End::kUnknown) continue;
    if (entry.end == End::kNone) entry.last_seen = monotonic_now();
    set_end(entry, killed_by_trigger);
  }
}

void UnprotectedProcesses::note_own_signal() { own_signal_at_ = monotonic_now(); }

void UnprotectedProcesses::note_trigger(int signal) {
  trigger_ = signal;
  trigger_at_ = monotonic_now();
}

void UnprotectedProcesses::note_replaced_handler(int signal) {
  if (!has_signal(triggers_, signal)) return;
  if (std::exchange(handler_replaced_at_[signal], monotonic_now()) != 0) return;
  send_warning(supervisor_,
               cat("the job has set a handler for ", signal_name(signal),
                   " in a way that ckpt cannot see, so that handler runs if the signal is sent to "
                   "all of the job's processes; send it only to the ckpt process, or choose other "
                   "signals with --evict-on and --save-on"));
}

bool UnprotectedProcesses::coincides_with_broadcast(int64_t time) const {
  return broadcast_.signal != 0 && time > broadcast_.time - kCoincidence &&
         time < broadcast_.time + kLongestReaction;
}

void UnprotectedProcesses::note_no_signal_until(int64_t time) { no_signal_until_ = time; }

void UnprotectedProcesses::note_broadcast(int signal) {
  note_trigger(signal);
  if (has_signal(evict_on_, signal)) eviction_at_ = trigger_at_;
  // The keeper reads the job's reports before it judges a signal that has come with them.
  if (last_killed_ && trigger_at_ - last_killed_->time < kCoincidence)
    note_end(last_killed_->pid, true);
  const Vector<Entry> earlier = entries_;
  if (!is_eviction_fresh()) search_tree();
  refresh_all();
  broadcast_ = {signal, trigger_at_, without_handlers_};
  for (Entry& entry : entries_) {
    const auto before = std::ranges::find(earlier, entry.pid, &Entry::pid);
    judge_broadcast(entry, before != earlier.end() ? *before : Entry());
  }
}

// A process can set a handler just after the keeper has looked, and the handler can remove itself.
// So an action counts as harmless only if it was seen both before and after the signal. Even then,
// a process in the keeper's group that has the default action and is still alive must have had a
// handler when the signal came.
void UnprotectedProcesses::judge_broadcast(Entry& entry, const Entry& before) const {
  const int signal = broadcast_.signal;
  if (entry.last_seen < no_signal_until_) {
    // The process had ended before the broadcast, but a scheduler may have signalled it ahead of
    // the keeper. That is not assumed of a short-lived program that was never seen running and
    // ended in an ordinary way.
    const bool ended_unseen = entry.end == End::kOrdinary && entry.name.empty();
    // A process that catches the signal shows nothing in its status, so it gets more leeway.
    const bool hides_cause = !entry.name.empty() && has_signal(entry.survives, signal);
    if (ended_unseen ||
        broadcast_.time - entry.last_seen > (hides_cause ? kWaitForTrigger : kCoincidence))
      return;
    if (has_signal(entry.ignores, signal)) return;
  } else if (entry.actions_read_at < broadcast_.time) {
    entry.survives = kAllSignals;
  } else if (has_signal(entry.ignores & before.ignores, signal)) {
    return;
  } else if (!entry.name.empty()) {  // Otherwise it still has the runtime, which took the signal.
    entry.survives |= before.survives | before.ignores | entry.ignores;
    if (sys(SYS_getpgid, entry.pid) == sys(SYS_getpgid, 0)) entry.survives |= signal_bit(signal);
  }
  if (!has_signal(evict_on_, entry.received)) entry.received = signal;
  entry.received_at = broadcast_.time;
}

void UnprotectedProcesses::note_forwarded(int pid, int signal) {
  note_trigger(signal);
  add(pid);
  for (Entry& entry : entries_) {
    if (entry.pid != pid || has_signal(entry.ignores, signal)) continue;
    entry.received = signal;
    entry.received_at = trigger_at_;
  }
}

int64_t UnprotectedProcesses::check() {
  const int64_t now = monotonic_now();
  const bool searches = now >= next_search_;
  if (searches) {
    const int64_t cpu_time = read_clock(CLOCK_THREAD_CPUTIME_ID);
    search_tree();
    const int64_t cost = read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu_time;
    next_search_ = now + std::max(kShortestSearchInterval, kSearchIntervalPerCost * cost);
  }
  if (searches || now >= next_refresh_) {
    std::erase_if(entries_, [&](Entry& entry) {
      return !refresh(entry, searches || now - entry.first_seen < 2 * kWarnAfter);
    });
    next_refresh_ = now + kRefreshInterval;
  }
  return (entries_.empty() ? next_search_ : std::min(next_search_, next_refresh_)) - now;
}

void UnprotectedProcesses::refresh_all() {
  if (is_eviction_fresh()) search_tree();
  std::erase_if(entries_, [&](Entry& entry) { return !refresh(entry, true); });
}

void UnprotectedProcesses::search_tree() {
  const SignalSet handled_by_runtime = triggers_ | signal_bit(kControlSignal);
  Vector<int> holding;
  Vector<int> killed;
  without_handlers_.clear();
  const int64_t began = monotonic_now();
  for (int pid : list_descendants(ancestor_)) {
    const SignalMasks masks = read_signal_masks(pid);
    // A process that handles all of these signals is taken to have the runtime. That spares most
    // processes the costly look at their mappings.
    if ((masks.caught & handled_by_runtime) == handled_by_runtime) {
      check_pending_triggers(pid, masks.pending & masks.blocked, holding);
      continue;
    }
    without_handlers_.push_back(pid);
    if (const ProcessStat stat = read_stat(pid).value_or({}); stat.has_ended()) {
      if (!WIFSIGNALED(stat.wait_status) || !has_signal(evict_on_, WTERMSIG(stat.wait_status)))
        continue;
      add_if_killed_by_broadcast(pid);
      killed.push_back(pid);
    } else if (const RuntimePresence runtime =
                   contains(pid) ? RuntimePresence::kInTransit : find_runtime(pid);
               runtime == RuntimePresence::kPresent) {
      // The injected runtime has no handlers for triggers.
      check_pending_triggers(pid, masks.pending & masks.blocked, holding);
    } else if (runtime == RuntimePresence::kAbsent) {
      add(pid);
      entries_.back().is_certain = !may_be_loading_runtime(masks, triggers_) &&
                                   !may_be_loading_runtime(read_signal_masks(pid), triggers_) &&
                                   find_runtime(pid) == RuntimePresence::kAbsent;
    }
  }
  holding_triggers_ = std::move(holding);
  killed_zombies_ = std::move(killed);
  zombies_listed_at_ = began;
}

// A trigger that was sent only to a process that blocks it would wait unnoticed. The process is
// asked to look at its pending triggers, but only once, since the signal may be the job's own and
// stay pending.
void UnprotectedProcesses::check_pending_triggers(int pid, SignalSet pending,
                                                  Vector<int>& holding) const {
  if ((pending & triggers_) == 0 || blocks_control_signal(pid)) return;
  holding.push_back(pid);
  if (std::ranges::count(holding_triggers_, pid) == 0 &&
      find_runtime(pid) == RuntimePresence::kPresent) {
    send_request(pid, {RequestKind::kTakeTriggers});
  }
}

bool UnprotectedProcesses::refresh(Entry& entry, bool look_for_runtime) {
  const int64_t now = monotonic_now();
  if (entry.end != End::kNone) {
    const int64_t memory =
        entry.end == End::kOrdinary && (entry.name.empty() || (entry.survives & triggers_) == 0)
            ? 2 * kCoincidence
            : kDeathMemory;
    return now - entry.last_seen < memory || entry.last_seen >= no_signal_until_ ||
           damaging_signal(entry) != 0;
  }
  const Result<ProcessStat> stat = read_stat(entry.pid);
  entry.last_seen = now;
  if (!stat.ok() || (entry.start_ticks != 0 && entry.start_ticks != stat->start_ticks)) {
    entry.end = End::kUnknown;
    return true;
  }
  entry.start_ticks = stat->start_ticks;
  if (stat->has_ended()) {
    entry.end = End::kUnknown;
    if (stat->wait_status != 0 || may_read_exit_status(entry.pid)) {
      set_end(entry, killing_trigger(stat->wait_status, triggers_) != 0);
    }
    return true;
  }
  const RuntimePresence runtime =
      look_for_runtime || entry.name.empty() ? find_runtime(entry.pid) : RuntimePresence::kAbsent;
  if (runtime == RuntimePresence::kAbsent) refresh_running(entry, stat->name);
  if (runtime != RuntimePresence::kPresent) return true;
  // The process has the runtime after all, or has yet to call exec.
  entry.survives = 0;
  entry.actions_read_at = now;
  return entry.is_certain && entry.name.empty() && now - entry.first_seen < kDeathMemory;
}

void UnprotectedProcesses::refresh_running(Entry& entry, Text name) {
  const SignalMasks masks = read_signal_masks(entry.pid);
  // The masks of a process that has just been reaped read as empty.
  if (sys(SYS_kill, entry.pid, 0) == -ESRCH) return;
  entry.actions_read_at = entry.last_seen;
  if (entry.name.empty()) entry.first_seen = entry.last_seen;
  entry.name = name;
  entry.ignores = masks.ignored;
  // A handler may put the default action back on the way to its exit.
  entry.survives = masks.caught | masks.blocked | (entry.received != 0 ? entry.survives : 0);
  const bool may_be_winding_up = has_signal(entry.survives & evict_on_, entry.received) ||
                                 entry.last_seen - entry.received_at < kWaitForTrigger;
  if (!may_be_winding_up) {
    if (has_signal(entry.survives, entry.received)) warn_of_survivor(entry);
    entry.received = 0;
  }
  if (entry.last_seen - entry.first_seen < kWarnAfter) return;
  entry.is_certain = true;
  warn_once(entry);
}

void UnprotectedProcesses::warn_once(const Entry& entry) {
  if (std::ranges::count(warned_names_, entry.name) != 0) return;
  warned_names_.push_back(entry.name);
  send_warning(supervisor_,
               cat("the job cannot be saved while ", quote(entry.name), " (process ", entry.pid,
                   ") runs: it is a 32-bit or set-uid program or a static one that ckpt could not "
                   "trace, starts a container, or has lost LD_PRELOAD. An eviction meanwhile loses "
                   "the work since the last checkpoint. Use a dynamically "
                   "linked program, or put 'ckpt run' directly before 'apptainer'"));
}

void UnprotectedProcesses::warn_of_survivor(const Entry& entry) const {
  send_warning(supervisor_,
               cat(signal_name(entry.received), " has also reached ", quote(entry.name),
                   " (process ", entry.pid,
                   "), which ckpt's runtime cannot enter. If that makes it or its children stop "
                   "early, the job's result is wrong; send the signal only to the ckpt process"));
}

int UnprotectedProcesses::damaging_signal(const Entry& entry) const {
  if (entry.end == End::kNone) return 0;
  if (entry.end == End::kByTriggerSignal && trigger_ != 0 &&
      std::abs(entry.last_seen - trigger_at_) < kDeathMemory) {
    return trigger_;
  }
  const bool status_clears_it =
      entry.end == End::kOrdinary && !has_signal(entry.survives, entry.received);
  return entry.is_certain && !status_clears_it ? entry.received : 0;
}

std::optional<Damage> UnprotectedProcesses::find_damage() const {
  constexpr Text kOutcome =
      ", so the job ends without a checkpoint. Run it again to resume from the previous image, or "
      "from the start if there is none";
  for (const Entry& entry : entries_) {
    const int signal = damaging_signal(entry);
    if (signal == 0) continue;
    const bool was_killed = entry.end == End::kByTriggerSignal;
    return Damage{entry.pid, signal,
                  cat(signal_name(signal), was_killed ? " has ended " : " may have cut short ",
                      entry.pid != 0 ? cat("process ", entry.pid) : String("a process"),
                      entry.name.empty() ? String() : cat(" (", quote(entry.name), ")"),
                      ", which ckpt's runtime cannot enter", kOutcome)};
  }
  const int signal = broadcast_.signal;
  if (!has_signal(evict_on_, signal) || handler_replaced_at_[signal] == 0 ||
      !coincides_with_broadcast(handler_replaced_at_[signal]))
    return std::nullopt;
  return Damage{
      0, signal,
      cat(signal_name(signal), " has run a handler of the job's, which may have cut its work short",
          kOutcome)};
}

bool UnprotectedProcesses::is_damage_undecided() const {
  const int64_t now = monotonic_now();
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    const int64_t age = now - entry.last_seen;
    return (entry.end == End::kByTriggerSignal && age < kWaitForTrigger) ||
           (entry.end == End::kUnknown && entry.is_certain && age < kCoincidence);
  });
}

}  // namespace cr
