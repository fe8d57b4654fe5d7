#include "restart/ids/parked_threads.h"

#include <algorithm>
#include <new>

#include "ckpt/state/descriptors.h"
#include "ckpt/sys/futex.h"
#include "ckpt/sys/task.h"

namespace cr {
namespace {

constexpr uint64_t kStackSize = 32 * kKiB;

// Each growth of a descriptor table that several threads share takes an RCU grace period.
void grow_descriptor_table(const Process& process) {
  size_t needed = 0;
  for (const Descriptor& descriptor : process.descriptors)
    needed = std::max<size_t>(needed, descriptor.number);
  needed += open_files_of(process).size() + kDescriptorsOfRestart;
  const Fd any = open_file("/", O_PATH).value_or({});
  const long copy = sys(SYS_fcntl, any.get(), F_DUPFD, needed);
  if (copy >= 0) sys(SYS_close, copy);
}

}  // namespace

// Lies at the top of the thread's stack.
struct alignas(64) ParkedThreads::Slot {
  enum State : uint32_t { kParked, kReleased, kPrepared };

  int wanted_id = 0;
  FutexWord id{0};  // The kernel clears this when the thread ends.
  FutexWord state{kParked};
  const FunctionRef<void()>* prepare = nullptr;
  ThreadStart destination{};
};

int ParkedThreads::wait_in_slot(void* argument) {
  Slot& slot = *static_cast<Slot*>(argument);
  if (own_tid() != slot.wanted_id) return 0;
  while (slot.state == Slot::kParked) futex_wait(slot.state, Slot::kParked);
  (*slot.prepare)();
  slot.state = Slot::kPrepared;
  futex_wake_all(slot.state);
  const ThreadStart& next = slot.destination;
  cr_call_on_stack(next.stack_top, pointer_to<void(void*)>(reinterpret_cast<uint64_t>(next.entry)),
                   next.argument);
  __builtin_unreachable();
}

Status ParkedThreads::reserve(const Process& process) {
  for (const Thread& thread : process.threads) {
    if (thread.tid != process.pid) ids_.push_back(thread.tid);
  }
  if (ids_.empty()) return {};
  std::ranges::sort(ids_);
  grow_descriptor_table(process);
  CR_ASSIGN(stacks_, Pages::map(ids_.size() * kStackSize, MAP_PRIVATE | MAP_NORESERVE));
  sys(SYS_madvise, stacks_.data(), stacks_.size(), MADV_NOHUGEPAGE);
  return {};
}

ParkedThreads::Slot& ParkedThreads::slot_of(int id) const {
  const size_t index = std::ranges::lower_bound(ids_, id) - ids_.begin();
  return *pointer_to<Slot>(stacks_.range().start + (index + 1) * kStackSize - sizeof(Slot));
}

long ParkedThreads::start(int id, FunctionRef<long(const ThreadStart&)> clone) {
  Slot& slot = *new (&slot_of(id)) Slot{.wanted_id = id};
  const long got = clone({kThreadFlags | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID,
                          address_of(&slot), wait_in_slot, &slot, &slot.id});
  for (uint32_t seen = 0; got != id && (seen = slot.id) != 0;) futex_wait(slot.id, seen);
  return got;
}

void ParkedThreads::release(int id, FunctionRef<void()> prepare,
                            const ThreadStart& destination) const {
  Slot& slot = slot_of(id);
  slot.prepare = &prepare;
  slot.destination = destination;
  slot.state = Slot::kReleased;
  futex_wake_all(slot.state);
  while (slot.state == Slot::kReleased) futex_wait(slot.state, Slot::kReleased);
}

}  // namespace cr
