#include "runtime/wrappers/clocks/cpu_time.h"

#include <sys/resource.h>
#include <sys/times.h>

#include "ckpt/sys/futex.h"
#include "ckpt/sys/process_local.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/wrappers/clocks/clock_jumps.h"
#include "runtime/wrappers/ids/thread_ids.h"

namespace cr {
namespace {

// A negative clock id holds the complement of a process or thread id, shifted left by three bits.
// The low bits say whether it is a thread's clock, and give the clock's type.
constexpr int kIdShift = 3;
constexpr int kThreadBit = 4;
constexpr int kTypeMask = 3;
constexpr int kScheduledType = 2;
constexpr int kDeviceType = 3;

constexpr int owner_of(clockid_t clock) { return ~(clock >> kIdShift); }

constexpr clockid_t with_owner(clockid_t clock, int id) {
  return ~id * (1 << kIdShift) | (clock & ((1 << kIdShift) - 1));
}

struct ProcessClocks {
  int64_t cpu_time = 0;
  CpuUsage own;
  CpuUsage children;
};

// Adding these offsets to the kernel's figures gives the times that the job sees.
CR_OFTEN_WRITTEN ProcessClocks process_offsets;
CR_THREAD_LOCAL ThreadClockState thread_offsets;

CR_OFTEN_WRITTEN ProcessClocks process_at_stop;

// The CPU time that each child had used before the restart. The array has a mapping of its own, so
// that it is part of later images.
CR_CLEARED_IN_CHILD std::span<EarlierChildUsage> earlier_children;
CR_CLEARED_IN_CHILD Mutex children_mutex;

CpuUsage kernel_usage(int who) {
  rusage usage{};
  sys(SYS_getrusage, who, &usage);
  return {to_nanoseconds(usage.ru_utime), to_nanoseconds(usage.ru_stime)};
}

CpuUsage operator+(CpuUsage a, CpuUsage b) { return {a.user + b.user, a.system + b.system}; }
CpuUsage operator-(CpuUsage a, CpuUsage b) { return {a.user - b.user, a.system - b.system}; }

CpuUsage usage_offset(int who) {
  if (who == RUSAGE_THREAD) return thread_offsets.usage;
  return who == RUSAGE_SELF ? process_offsets.own : process_offsets.children;
}

void advance(timeval& time, int64_t offset) {
  const timespec sum = to_timespec(to_nanoseconds(time) + offset);
  time = {sum.tv_sec, sum.tv_nsec / kMicrosecond};
}

int read_cpu_clock(clockid_t clock, timespec* time) {
  const int saved_errno = errno;
  return without_restart([&] {
    errno = saved_errno;
    const CpuClock found = find_cpu_clock(clock);
    const int result = CR_NEXT(clock_gettime)(found.id, time);
    if (result == 0 && found.offset != 0) *time = to_timespec(to_nanoseconds(*time) + found.offset);
    return result;
  });
}

int read_raw_clock(timespec* time) {
  return without_restart([&] {
    const int result = CR_NEXT(clock_gettime)(CLOCK_MONOTONIC_RAW, time);
    if (const int64_t offset = raw_clock_offset(); result == 0 && offset != 0)
      *time = to_timespec(to_nanoseconds(*time) + offset);
    return result;
  });
}

}  // namespace

timespec CpuClock::to_kernel_time(timespec time) const {
  if (offset == 0 || time.tv_sec < 0 || time.tv_nsec < 0 || time.tv_nsec >= kSecond) return time;
  const int64_t raw = std::min(to_nanoseconds(time), INT64_MAX / 2) - offset;
  return to_timespec(std::max<int64_t>(raw, 1));
}

CpuClock find_cpu_clock(clockid_t clock) {
  if (clock == CLOCK_PROCESS_CPUTIME_ID) return {clock, process_offsets.cpu_time};
  if (clock == CLOCK_THREAD_CPUTIME_ID) return {clock, thread_offsets.cpu_time};
  if (clock >= 0 || resume_serial == 0 || (clock & kTypeMask) == kDeviceType) return {clock, 0};
  const bool of_thread = (clock & kThreadBit) != 0;
  const int owner = owner_of(clock);
  if (owner == 0) return {clock, of_thread ? thread_offsets.cpu_time : process_offsets.cpu_time};
  const KnownThread thread = find_thread(owner);
  if (of_thread) return {with_owner(clock, thread.kernel_id), thread.cpu_time_offset};
  // After a restart with new ids, the job may name the process by its old pid, which is the first
  // thread's cached id.
  const int pid = own_pid();
  if (owner != pid && thread.kernel_id != pid) return {clock, 0};
  return {with_owner(clock, pid), process_offsets.cpu_time};
}

ThreadClockState stop_thread_clock() {
  return {read_clock(CLOCK_THREAD_CPUTIME_ID) + thread_offsets.cpu_time,
          kernel_usage(RUSAGE_THREAD) + thread_offsets.usage};
}

void reread_thread_clock(ThreadClockState& state, int tid, pthread_t thread) {
  const int64_t now = read_clock(with_owner(kThreadBit | kScheduledType, tid));
  state.cpu_time = std::max(state.cpu_time, now + thread_local_of(thread_offsets, thread).cpu_time);
}

int64_t resume_thread_clock(const ThreadClockState& state) {
  thread_offsets = {state.cpu_time - read_clock(CLOCK_THREAD_CPUTIME_ID),
                    state.usage - kernel_usage(RUSAGE_THREAD)};
  return thread_offsets.cpu_time;
}

int64_t stop_process_clocks() {
  process_at_stop = {read_clock(CLOCK_PROCESS_CPUTIME_ID) + process_offsets.cpu_time,
                     kernel_usage(RUSAGE_SELF) + process_offsets.own,
                     kernel_usage(RUSAGE_CHILDREN) + process_offsets.children};
  return process_at_stop.cpu_time;
}

void resume_process_clocks() {
  process_offsets = {process_at_stop.cpu_time - read_clock(CLOCK_PROCESS_CPUTIME_ID),
                     process_at_stop.own - kernel_usage(RUSAGE_SELF),
                     process_at_stop.children - kernel_usage(RUSAGE_CHILDREN)};
}

CpuUsage usage_at_stop() { return process_at_stop.own + process_at_stop.children; }

void set_earlier_child_usage(std::span<const EarlierChildUsage> children) {
  if (!earlier_children.empty())
    sys(SYS_munmap, earlier_children.data(), earlier_children.size_bytes());
  earlier_children = {};
  const long memory = children.empty() ? -ENOMEM : map_anonymous(children.size_bytes());
  if (memory < 0) return;
  earlier_children = {pointer_to<EarlierChildUsage>(memory), children.size()};
  std::ranges::copy(children, earlier_children.begin());
}

void add_earlier_usage_of_child(int pid, rusage* usage) {
  if (earlier_children.empty()) return;
  const SignalsBlocked blocked;
  const LockGuard locked(children_mutex);
  const auto child = std::ranges::find(earlier_children, pid, &EarlierChildUsage::pid);
  if (child == earlier_children.end()) return;
  child->pid = 0;  // A later child may get the same id.
  process_offsets.children = process_offsets.children + CpuUsage{child->user, child->system};
  if (usage == nullptr) return;
  advance(usage->ru_utime, child->user);
  advance(usage->ru_stime, child->system);
}

void reset_clocks_after_fork() {
  process_offsets = {};
  thread_offsets = {};
}

}  // namespace cr

using namespace cr;

CR_WRAPPER int clock_gettime(clockid_t clock, timespec* time) {
  if (clock == CLOCK_MONOTONIC_RAW) return read_raw_clock(time);
  return is_cpu_clock(clock) ? read_cpu_clock(clock, time) : CR_NEXT(clock_gettime)(clock, time);
}

CR_WRAPPER clock_t clock() {
  timespec time{};
  if (read_cpu_clock(CLOCK_PROCESS_CPUTIME_ID, &time) != 0) return -1;
  return to_nanoseconds(time) / (kSecond / CLOCKS_PER_SEC);
}

CR_WRAPPER int getrusage(int who, rusage* usage) {
  return without_restart([&] {
    if (CR_NEXT(getrusage)(who, usage) != 0) return -1;
    advance(usage->ru_utime, usage_offset(who).user);
    advance(usage->ru_stime, usage_offset(who).system);
    return 0;
  });
}

// Computed from getrusage(), since a sum of two values rounded to ticks could go backwards.
CR_WRAPPER clock_t times(tms* ticks) {
  return without_restart([&] {
    const clock_t now = CR_NEXT(times)(ticks) + tick_offset();
    if (resume_serial == 0 || ticks == nullptr) return now;
    const CpuUsage own = kernel_usage(RUSAGE_SELF) + process_offsets.own;
    const CpuUsage children = kernel_usage(RUSAGE_CHILDREN) + process_offsets.children;
    *ticks = {own.user / kTick, own.system / kTick, children.user / kTick, children.system / kTick};
    return now;
  });
}

// The clock id contains the thread's cached id and not the kernel's, so it survives restarts.
CR_WRAPPER int pthread_getcpuclockid(pthread_t thread, clockid_t* clock) {
  const int error = CR_NEXT(pthread_getcpuclockid, kInPthread)(thread, clock);
  if (error == 0) *clock = with_owner(*clock, register_cpu_clock(thread, owner_of(*clock)));
  return error;
}
