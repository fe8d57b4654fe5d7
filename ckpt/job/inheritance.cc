#include "ckpt/job/inheritance.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "ckpt/job/unused_pipes.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"

namespace cr {

using CpuMask = uint64_t[128];  // The kernel supports at most 8192 CPUs.

// Marks a standard stream with F_SETSIG, and returns the mark. A job may open /dev/null or its
// input file again, and then the inode does not tell which open file description is the standard
// stream. Neither kind of file ever sends the signal.
static int mark_stream(int fd, const FileStatus& status) {
  constexpr int kFirstMark = 61;
  const bool is_like_null = S_ISCHR(status.st_mode) && major(status.st_rdev) == 1;
  if (fd > 2 || !(is_like_null || S_ISREG(status.st_mode))) return 0;
  if (sys(SYS_fcntl, fd, F_GETSIG) == 0) sys(SYS_fcntl, fd, F_SETSIG, kFirstMark + fd);
  return static_cast<int>(std::max(sys(SYS_fcntl, fd, F_GETSIG), 0L));
}

static int64_t current_monotonic_offset() {
  const String offsets = read_own_setting("timens_offsets");
  Text line = offsets;
  take_word(line);
  const int64_t seconds = parse_signed(take_word(line)).value_or(0);
  return seconds * kSecond + parse_signed(take_word(line)).value_or(0);
}

Inheritance capture_inheritance() {
  Inheritance inherited{.limits = current_limits(),
                        .cpus = allowed_cpus(0),
                        .nice = current_nice(0),
                        .scheduling_policy = static_cast<int>(sys(SYS_sched_getscheduler, 0)),
                        .scheduling_priority = current_scheduling_priority(0),
                        .memory_policy = to_memory_policy(read_thread_policy()),
                        .oom_score_adj = read_own_setting("oom_score_adj"),
                        .coredump_filter = read_own_setting("coredump_filter"),
                        .monotonic_offset = current_monotonic_offset(),
                        .isolation = read_isolation("/proc/thread-self").value_or({})};
  for (int fd : list_own_descriptors().value_or({0, 1, 2})) {
    const Result<FileStatus> status = status_of(fd);
    if (!status.ok() || sys(SYS_fcntl, fd, F_GETFD) != 0) continue;
    const auto access_mode = static_cast<int>(sys(SYS_fcntl, fd, F_GETFL) & O_ACCMODE);
    inherited.files.push_back(
        {fd, status->st_dev, status->st_ino, access_mode, mark_stream(fd, *status)});
    const auto is_same_stream = [&](const InheritedFile& file) {
      return file.number <= 2 && file.device == status->st_dev && file.inode == status->st_ino;
    };
    // Mark inherited pipes as unused (see unused_pipes.h). Above descriptor 0, a pipe that is also
    // a standard stream is left out.
    if (S_ISFIFO(status->st_mode) && fd < kMarkedPipeLimit &&
        (fd == 0 || std::ranges::none_of(inherited.files, is_same_stream))) {
      mark_pipe_unused(fd);
    }
  }
  return inherited;
}

Vector<Limit> current_limits(int pid) {
  Vector<Limit> limits;
  for (uint32_t resource = 0; resource < RLIM_NLIMITS; resource++) {
    rlimit limit{};
    if (sys(SYS_prlimit64, pid, resource, nullptr, &limit) < 0) continue;
    limits.push_back({resource, limit.rlim_cur, limit.rlim_max});
  }
  return limits;
}

Vector<uint32_t> allowed_cpus(int tid) {
  CpuMask mask = {};
  const long size = sys(SYS_sched_getaffinity, tid, sizeof mask, mask);
  Vector<uint32_t> cpus;
  for (long cpu = 0; cpu < size * 8; cpu++) {
    if ((mask[cpu / 64] >> cpu % 64 & 1) != 0) cpus.push_back(static_cast<uint32_t>(cpu));
  }
  return cpus;
}

void allow_cpus(int tid, std::span<const uint32_t> cpus) {
  CpuMask mask = {};
  for (uint32_t cpu : cpus) {
    if (cpu < sizeof mask * 8) mask[cpu / 64] |= uint64_t{1} << cpu % 64;
  }
  sys(SYS_sched_setaffinity, tid, sizeof mask, mask);
}

int current_nice(int tid) {
  // The system call returns 20 minus the value, to keep clear of error numbers.
  return 20 - static_cast<int>(sys(SYS_getpriority, PRIO_PROCESS, tid));
}

int current_scheduling_priority(int tid) {
  sched_param priority{};
  sys(SYS_sched_getparam, tid, &priority);
  return priority.sched_priority;
}

String read_own_setting(Text name) {
  const String content = read_file(cat("/proc/self/", name)).value_or({});
  Text lines = content;
  return String(take_until(lines, '\n'));
}

void follow_time_namespace(JobContext& context) {
  const int64_t offset = current_monotonic_offset();
  context.run_started += offset - std::exchange(context.inherited.monotonic_offset, offset);
}

// Chooses a replacement for each CPU of the last run that `cpus` lacks. The result is sorted by
// `from`.
static Vector<MovedCpu> replace_lost_cpus(const Inheritance& earlier,
                                          std::span<const uint32_t> cpus) {
  const auto is_here = [&](uint32_t cpu) { return std::ranges::binary_search(cpus, cpu); };
  Vector<MovedCpu> moves;
  const auto is_lost = [&](uint32_t cpu) {
    return !is_here(cpu) && std::ranges::count(moves, cpu, &MovedCpu::from) == 0;
  };
  // If a CPU that was replaced earlier is available again, its threads move back to it. The job's
  // requests for that CPU are no longer translated, so the threads of two CPUs would otherwise
  // share it.
  for (const MovedCpu& move : earlier.moved_cpus) {
    if (is_here(move.from) && is_lost(move.to)) moves.push_back({move.to, move.from});
  }
  // Prefer CPUs to which no thread is pinned.
  Vector<uint32_t> targets;
  for (const bool wanted_in_use : {false, true}) {
    for (uint32_t cpu : cpus) {
      const bool is_in_use = std::ranges::binary_search(earlier.cpus, cpu) ||
                             std::ranges::count(moves, cpu, &MovedCpu::to) != 0;
      if (is_in_use == wanted_in_use) targets.push_back(cpu);
    }
  }
  size_t next = 0;
  for (uint32_t cpu : earlier.cpus) {
    if (is_lost(cpu)) moves.push_back({cpu, targets[next++ % targets.size()]});
  }
  std::ranges::sort(moves, {}, &MovedCpu::from);
  return moves;
}

Vector<MovedCpu> plan_cpu_moves(const Inheritance& earlier, std::span<const uint32_t> cpus) {
  if (cpus.empty()) return {};
  const Vector<MovedCpu> latest = replace_lost_cpus(earlier, cpus);
  Vector<MovedCpu> moves = latest;
  for (MovedCpu move : earlier.moved_cpus) {
    const auto onward = std::ranges::lower_bound(latest, move.to, {}, &MovedCpu::from);
    if (onward != latest.end() && onward->from == move.to) move.to = onward->to;
    if (!std::ranges::binary_search(cpus, move.from)) moves.push_back(move);
  }
  std::ranges::sort(moves, {}, &MovedCpu::from);
  return moves;
}

}  // namespace cr
