#include "supervisor/tracer/tracees.h"

#include <algorithm>

namespace cr {

static_assert(std::is_trivially_destructible_v<Tracee>);

Vector<Tracees::Pointer>::const_iterator Tracees::position_of(int tid) const {
  return std::ranges::lower_bound(tracees_, tid, {}, &Tracee::tid);
}

Tracee* Tracees::find(int tid) const {
  const auto found = position_of(tid);
  return found != tracees_.end() && (*found)->tid == tid ? found->get() : nullptr;
}

Tracee& Tracees::add(const Tracee& tracee) {
  if (Tracee* const same = find(tracee.tid)) return *same = tracee;
  Pointer added(std::construct_at(Allocator<Tracee>().allocate(1), tracee));
  return **tracees_.insert(position_of(tracee.tid), std::move(added));
}

void Tracees::remove(int tid) {
  if (find(tid) != nullptr) tracees_.erase(position_of(tid));
}

Vector<int> Tracees::threads_of(int pid) const {
  Vector<int> threads;
  for (const Pointer& tracee : tracees_) {
    if (tracee->pid == pid) threads.push_back(tracee->tid);
  }
  return threads;
}

int Tracees::find_free(int memory_owner, int Tracee::*field, int limit) const {
  Vector<int> used;
  for (const Pointer& tracee : tracees_) {
    if (tracee->memory_owner == memory_owner && (*tracee).*field != Tracee::kNone)
      used.push_back((*tracee).*field);
  }
  std::ranges::sort(used);
  int free = 0;
  while (free < std::ssize(used) && used[free] == free) free++;
  return free < limit ? free : Tracee::kNone;
}

}  // namespace cr
