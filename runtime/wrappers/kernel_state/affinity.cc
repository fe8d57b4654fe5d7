#include "runtime/wrappers/kernel_state/affinity.h"

#include <algorithm>
#include <cstring>

#include "runtime/core/wrapped_function.h"

namespace cr {
namespace {

constexpr size_t kMaxCpus = 8192;  // The kernel's limit.

struct CpuMask {
  uint8_t bytes[kMaxCpus / 8] = {};

  bool has(uint32_t cpu) const { return (bytes[cpu / 8] >> cpu % 8 & 1) != 0; }
  void add(uint32_t cpu) { bytes[cpu / 8] |= 1 << cpu % 8; }
  void remove(uint32_t cpu) { bytes[cpu / 8] &= ~(1 << cpu % 8); }
  cpu_set_t* as_set() { return reinterpret_cast<cpu_set_t*>(bytes); }
};

struct {
  uint16_t from, to;
} cpu_moves[kMaxCpus];
size_t move_count = 0;

// Returns whether the mask has changed. No CPU is both the source and the target of a move, so the
// order of the moves does not matter.
bool translate(CpuMask& mask) {
  bool has_changed = false;
  for (const auto& move : std::span(cpu_moves, move_count)) {
    if (!mask.has(move.from)) continue;
    mask.remove(move.from);
    mask.add(move.to);
    has_changed = true;
  }
  return has_changed;
}

// Copies field by field, because a pthread_attr_t owns heap memory.
void copy_all_but_cpus(const pthread_attr_t* from, pthread_attr_t* to) {
  int number = 0;
  size_t size = 0;
  void* stack = nullptr;
  sched_param priority{};
  if (CR_NEXT(pthread_attr_getdetachstate)(from, &number) == 0)
    CR_NEXT(pthread_attr_setdetachstate)(to, number);
  if (CR_NEXT(pthread_attr_getinheritsched)(from, &number) == 0 &&
      number == PTHREAD_EXPLICIT_SCHED) {
    CR_NEXT(pthread_attr_setinheritsched)(to, number);
    CR_NEXT(pthread_attr_getschedpolicy)(from, &number);
    CR_NEXT(pthread_attr_setschedpolicy)(to, number);
    CR_NEXT(pthread_attr_getschedparam)(from, &priority);
    CR_NEXT(pthread_attr_setschedparam)(to, &priority);
  }
  if (CR_NEXT(pthread_attr_getguardsize, kInPthread)(from, &size) == 0)
    CR_NEXT(pthread_attr_setguardsize, kInPthread)(to, size);
  // glibc stores the top of the stack, which is 0 unless the job has provided its own stack.
  CR_NEXT(pthread_attr_getstack, kInPthread)(from, &stack, &size);
  if (address_of(stack) + size != 0 && stack != nullptr) {
    CR_NEXT(pthread_attr_setstack, kInPthread)(to, stack, size);
  } else if (size != 0) {
    CR_NEXT(pthread_attr_setstacksize, kInPthread)(to, size);
  }
#ifdef PTHREAD_ATTR_NO_SIGMASK_NP
  sigset_t mask;
  if (CR_NEXT(pthread_attr_getsigmask_np, Home{32})(from, &mask) == 0)
    CR_NEXT(pthread_attr_setsigmask_np, Home{32})(to, &mask);
#endif
}

}  // namespace

void set_cpu_moves(std::span<const MovedCpu> moves) {
  move_count = 0;
  for (const MovedCpu& move : moves) {
    if (move.from >= kMaxCpus || move.to >= kMaxCpus || move_count == kMaxCpus) continue;
    cpu_moves[move_count++] = {static_cast<uint16_t>(move.from), static_cast<uint16_t>(move.to)};
  }
}

long with_current_cpus(size_t size, const cpu_set_t* cpus,
                       FunctionRef<long(size_t, const cpu_set_t*)> use) {
  if (move_count == 0 || cpus == nullptr) return use(size, cpus);
  alignas(cpu_set_t) CpuMask mask;
  std::memcpy(mask.bytes, cpus, std::min(size, sizeof mask));
  return translate(mask) ? use(sizeof mask, mask.as_set()) : use(size, cpus);
}

int with_current_cpus(const pthread_attr_t* attributes,
                      FunctionRef<int(const pthread_attr_t*)> use) {
  if (move_count == 0 || attributes == nullptr) return use(attributes);
  alignas(cpu_set_t) CpuMask mask;
  const auto get_cpus = CR_NEXT(pthread_attr_getaffinity_np, kInPthread, "GLIBC_2.3.4");
  const auto set_cpus = CR_NEXT(pthread_attr_setaffinity_np, kInPthread, "GLIBC_2.3.4");
  // Attributes without a CPU set report every CPU, including the last possible one.
  if (get_cpus(attributes, sizeof mask, mask.as_set()) != 0 || mask.has(kMaxCpus - 1) ||
      !translate(mask)) {
    return use(attributes);
  }
  pthread_attr_t copy;
  CR_NEXT(pthread_attr_init)(&copy);
  copy_all_but_cpus(attributes, &copy);
  int error = set_cpus(&copy, sizeof mask, mask.as_set());
  if (error == 0) error = use(&copy);
  CR_NEXT(pthread_attr_destroy)(&copy);
  return error;
}

long call_sched_setaffinity(const SystemCall& call) {
  return with_current_cpus(static_cast<unsigned>(call.integer(1)), call.pointer<cpu_set_t>(2),
                           [&](size_t size, const cpu_set_t* cpus) {
                             return sys(SYS_sched_setaffinity, call.integer(0), size, cpus);
                           });
}

}  // namespace cr

using namespace cr;

CR_WRAPPER int sched_setaffinity(pid_t tid, size_t size, const cpu_set_t* cpus) noexcept {
  return with_errno(call_sched_setaffinity(
      {SYS_sched_setaffinity, {tid, syscall_word(size), syscall_word(cpus)}}));
}
