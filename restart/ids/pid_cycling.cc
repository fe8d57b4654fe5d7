#include "restart/ids/pid_cycling.h"

#include <new>

#include "ckpt/proc/stat.h"
#include "ckpt/sys/channel.h"
#include "ckpt/sys/clock.h"
#include "restart/ids/namespaces.h"

namespace cr {
namespace {

// The bounds on a restart's work. The first is six cycles at the largest kernel.pid_max.
constexpr uint64_t kMostIdsUsed = 6 << 22;
constexpr int kMostMisses = 32;

constexpr uint64_t kIdsBetweenLooksAtClaims = 1024;
constexpr int kIdsJustAhead = 1024;
// Most ids that are in use are soon free again, as are those of a run that has just been killed.
constexpr int64_t kWaitForFreeId = kSecond;
constexpr int kLowIds = 4096;

constexpr Text kAdvice = "; resume later, or on another host";

Status await_free(int id, int64_t deadline) {
  while (is_id_in_use(id)) {
    if (monotonic_now() > deadline) {
      const Result<ProcessStat> holder = read_stat(id);
      return wrong_host("the job's id ", id, " is in use here",
                        holder.ok() ? cat(" by ", quote(holder->name)) : String(), kAdvice);
    }
    sleep_for(kMillisecond);
  }
  return {};
}

Status check_reachable(int id, PidCounter counter) {
  if (counter.can_reach(id)) return {};
  if (id >= counter.limit) return ids_end_too_soon(id, counter.limit);
  return wrong_host("the job has the id ", id, ", and the kernel gives out ids below ",
                    PidCounter::kFirstAfterWrap,
                    " only once; resume on a host that allows user namespaces");
}

// Returns the distance of the `count`th free id before `id`, or 0 if there are not so many.
int distance_of_free_id_before(int id, int count, PidCounter counter) {
  int distance = counter.distance_to(id);
  while (count > 0 && --distance > 0) count -= is_id_in_use(id = counter.before(id)) ? 0 : 1;
  return distance;
}

}  // namespace

Status check_pid_cycling(const Snapshot& snapshot) {
  const Result<PidCounterFile> file = PidCounterFile::open();
  const Result<PidCounter> counter = file.ok() ? file->read() : file.error();
  if (!counter.ok()) return wrong_host(counter.error().message, "; resume on another host");
  const int64_t deadline = monotonic_now() + kWaitForFreeId;
  for (const Process& process : snapshot.processes) {
    Vector<int> ids = {process.pid, process.group, process.session};
    for (const Thread& thread : process.threads) ids.push_back(thread.tid);
    std::erase(ids, 0);
    for (const int id : ids) {
      CR_TRY(check_reachable(id, *counter));
      CR_TRY(await_free(id, deadline));
    }
  }
  return {};
}

void avoid_low_ids() {
  if (own_pid() >= kLowIds || probe_namespaces().ok()) return;
  const Result<PidCounterFile> file = PidCounterFile::open();
  if (!file.ok()) return;
  // The random part keeps jobs from different containers apart, should they later share one.
  const uint64_t wanted = kLowIds + random_nonce() / 2 % kLowIds;
  ignore(file->advance([&](PidCounter counter, uint64_t used) {
    return used >= wanted || counter.last >= std::min<int64_t>(wanted, counter.limit / 2);
  }));
}

Result<PidCycler> PidCycler::create() {
  PidCycler cycler;
  CR_ASSIGN(cycler.file_, PidCounterFile::open());
  CR_ASSIGN(cycler.shared_, Pages::map(sizeof(Totals), MAP_SHARED));
  new (cycler.shared_.data()) Totals;
  return cycler;
}

// Advances the counter until at most `margin` free ids lie between it and `id`. It may also return
// because another process has taken the counter past `id`.
Status PidCycler::approach(int id, int margin) {
  for (;;) {
    CR_ASSIGN(const PidCounter first, file_.read());
    if (distance_of_free_id_before(id, margin + 1, first) == 0) return {};
    CR_TRY(totals().claims.yield_to_nearer(
        file_, [&](PidCounter counter) { return counter.distance_to(id); }));
    CR_ASSIGN(const PidCounter start, file_.read());
    const int stop = distance_of_free_id_before(id, margin + 1, start);
    if (start.distance_to(id) > first.distance_to(id) || totals().ids_used > kMostIdsUsed)
      return {};
    bool has_passed = false;
    CR_ASSIGN(const uint64_t used, file_.advance([&](PidCounter counter, uint64_t count) {
      const int advanced = start.distance_to(id) - counter.distance_to(id);
      has_passed = advanced < 0;
      return has_passed || advanced >= stop || count == kIdsBetweenLooksAtClaims;
    }));
    totals().ids_used += used;
    if (has_passed) return {};
  }
}

Status PidCycler::take(int id, FunctionRef<long()> create) {
  for (int misses = 0; misses < kMostMisses && totals().ids_used <= kMostIdsUsed;) {
    CR_ASSIGN(const PidCounter start, file_.read());
    CR_TRY(check_reachable(id, start));
    CR_TRY(await_free(id, monotonic_now() + kWaitForFreeId));
    // After a miss, the last steps are real attempts. An id that only seems to be free may have
    // made the counter skip to `id` too early.
    CR_TRY(approach(id, misses));
    CR_ASSIGN(PidCounter counter, file_.read());
    if (distance_of_free_id_before(id, misses + 1, counter) == 0) {
      const long got = create();
      if (got == id) return {};
      CR_TRY(check(got, "cannot make process or thread ", id, " again (see ulimit -u)"));
      totals().ids_used++;
      const int before = counter.distance_to(id);
      counter.last = static_cast<int>(got);
      if (counter.distance_to(id) < before) continue;
    }
    misses++;
    log_debug("restart: another process has taken the pid counter past ", id);
  }
  return wrong_host("other programs here start processes so fast that the job cannot get its id ",
                    id, " back", kAdvice);
}

Status PidCycler::await_restarts_just_ahead() {
  return totals().claims.yield_to_nearer(file_, [](PidCounter) { return kIdsJustAhead; });
}

}  // namespace cr
