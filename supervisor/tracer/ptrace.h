// The requests to ptrace, and access to a tracee's memory. A request fails if the tracee has been
// killed. Most callers ignore that, since wait() then reports the end.
#pragma once

#include <sys/ptrace.h>
#include <sys/uio.h>

#include <optional>

#include "ckpt/sys/signals.h"

namespace cr {

// The signal of a stop at a system call, with PTRACE_O_TRACESYSGOOD.
inline constexpr int kSystemCallStop = SIGTRAP | 0x80;

template <class Address = int, class Data = int>
long trace(int request, int tid, Address address = 0, Data data = 0) {
  return sys(SYS_ptrace, request, tid, address, data);
}

inline SignalSet signal_mask_of(int tid) {
  SignalSet mask = 0;
  trace(PTRACE_GETSIGMASK, tid, sizeof mask, &mask);
  return mask;
}

inline void set_signal_mask_of(int tid, SignalSet mask) {
  trace(PTRACE_SETSIGMASK, tid, sizeof mask, &mask);
}

inline int event_message_of(int tid) {
  unsigned long message = 0;
  trace(PTRACE_GETEVENTMSG, tid, 0, &message);
  return static_cast<int>(message);
}

// These fail for a process that is not dumpable.
inline bool read_memory(int tid, uint64_t address, void* into, size_t size) {
  const iovec local{into, size};
  const iovec remote{pointer_to(address), size};
  return sys(SYS_process_vm_readv, tid, &local, 1, &remote, 1, 0) == static_cast<long>(size);
}

inline bool write_memory(int tid, uint64_t address, const void* from, size_t size) {
  const iovec local{const_cast<void*>(from), size};
  const iovec remote{pointer_to(address), size};
  return sys(SYS_process_vm_writev, tid, &local, 1, &remote, 1, 0) == static_cast<long>(size);
}

template <class T>
std::optional<T> read_value(int tid, uint64_t address) {
  T value{};
  return read_memory(tid, address, &value, sizeof value) ? std::optional(value) : std::nullopt;
}

}  // namespace cr
