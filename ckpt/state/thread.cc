#include "ckpt/state/thread.h"

#include <sys/resource.h>

#include <algorithm>

#include "ckpt/job/inheritance.h"
#include "ckpt/sys/file.h"

namespace cr {
namespace {

// The CPUs that the thread was pinned to, as far as this run may use them. If it may use none,
// threads that were apart stay apart as well as they can.
Vector<uint32_t> usable_cpus(const Vector<uint32_t>& pinned, const Vector<uint32_t>& allowed) {
  Vector<uint32_t> usable;
  for (uint32_t cpu : pinned) {
    if (std::binary_search(allowed.begin(), allowed.end(), cpu)) usable.push_back(cpu);
  }
  if (!usable.empty() || allowed.empty()) return usable;
  for (uint32_t cpu : pinned) usable.push_back(allowed[cpu % allowed.size()]);
  return usable;
}

}  // namespace

Status capture_scheduling(Thread& thread, const Inheritance& inherited) {
  CR_ASSIGN(thread.name, read_file(cat("/proc/self/task/", thread.tid, "/comm")));
  if (thread.name.ends_with('\n')) thread.name.pop_back();
  thread.pinned_cpus = allowed_cpus(thread.tid);
  if (thread.pinned_cpus == inherited.cpus) thread.pinned_cpus.clear();
  thread.nice_increase = std::max(0, current_nice(thread.tid) - inherited.nice);
  return {};
}

Status restore_scheduling(const Thread& thread, int new_tid, const Inheritance& inherited) {
  // The set may have shrunk since it was read; the thread then runs where it can.
  if (!thread.pinned_cpus.empty())
    allow_cpus(new_tid, usable_cpus(thread.pinned_cpus, inherited.cpus));
  if (thread.nice_increase <= 0) return {};
  return check(sys(SYS_setpriority, PRIO_PROCESS, new_tid,
                   inherited.nice + std::min(thread.nice_increase, 40)),
               "cannot restore the priority of thread ", quote(thread.name));
}

}  // namespace cr
