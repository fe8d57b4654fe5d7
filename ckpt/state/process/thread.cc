#include "ckpt/state/process/thread.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>

#include "ckpt/job/inheritance.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

constexpr int kNiceRange = 40;

// Maps the CPUs that a thread was pinned to onto the CPUs that this run may use.
Vector<uint32_t> usable_cpus(const Vector<uint32_t>& pinned, const Inheritance& inherited) {
  const Vector<uint32_t>& allowed = inherited.cpus;
  Vector<uint32_t> usable;
  for (uint32_t cpu : pinned) {
    const auto moved = std::ranges::lower_bound(inherited.moved_cpus, cpu, {}, &MovedCpu::from);
    if (moved != inherited.moved_cpus.end() && moved->from == cpu) cpu = moved->to;
    if (std::ranges::binary_search(allowed, cpu)) usable.push_back(cpu);
  }
  if (!usable.empty() || allowed.empty()) return usable;
  // The job had pinned the thread to CPUs outside its allocation, so wrap them around.
  for (uint32_t cpu : pinned) usable.push_back(allowed[cpu % allowed.size()]);
  return usable;
}

}  // namespace

Status capture_scheduling(Thread& thread, const Inheritance& inherited) {
  CR_ASSIGN(thread.name, read_file(cat("/proc/self/task/", thread.tid, "/comm")));
  if (thread.name.ends_with('\n')) thread.name.pop_back();
  thread.pinned_cpus = allowed_cpus(thread.tid);
  if (thread.pinned_cpus == inherited.cpus) thread.pinned_cpus.clear();
  thread.nice_increase = current_nice(thread.tid) - inherited.nice;
  const auto policy = static_cast<int>(sys(SYS_sched_getscheduler, thread.tid));
  const int priority = current_scheduling_priority(thread.tid);
  if (policy != inherited.scheduling_policy || priority != inherited.scheduling_priority) {
    thread.scheduling_policy = policy;
    thread.scheduling_priority = priority;
  }
  return {};
}

void restore_scheduling(const Thread& thread, int new_tid, const Inheritance& inherited) {
  // This may fail if the allowed CPUs have changed meanwhile. The thread then stays unpinned.
  if (!thread.pinned_cpus.empty()) allow_cpus(new_tid, usable_cpus(thread.pinned_cpus, inherited));
  const int nice = inherited.nice + std::clamp(thread.nice_increase, -kNiceRange, kNiceRange);
  const sched_param priority{thread.scheduling_priority};
  const bool has_nice =
      nice == inherited.nice || sys(SYS_setpriority, PRIO_PROCESS, new_tid, nice) == 0;
  const bool has_policy =
      thread.scheduling_policy < 0 ||
      sys(SYS_sched_setscheduler, new_tid, thread.scheduling_policy, &priority) == 0;
  if (has_nice && has_policy) return;
  log_warning("thread ", quote(thread.name),
              " cannot have its scheduling policy or priority here; see ulimit -e and ulimit -r");
}

void restore_thread_memory_policy(const Thread& thread, const Inheritance& inherited) {
  const MemoryPolicy& wanted =
      thread.has_memory_policy ? thread.memory_policy : inherited.memory_policy;
  if (to_memory_policy(read_thread_policy()) == wanted || set_thread_policy(wanted) == 0) return;
  log_warning("this host does not take the NUMA policy of thread ", quote(thread.name),
              ", so the job may run slower");
}

}  // namespace cr
