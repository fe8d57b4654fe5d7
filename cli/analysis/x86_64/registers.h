// A saved thread's registers, from the kernel's signal frame.
#pragma once

#include <sys/ucontext.h>

#include <array>

#include "cli/analysis/saved_memory.h"

namespace cr {

// The start of the signal frame's context. Only this part has the same layout in the kernel and in
// glibc's ucontext_t.
struct Registers {
  uint64_t flags;
  uint64_t link;
  stack_t alternate_stack;
  std::array<uint64_t, NGREG> general;
  uint64_t vector_state;  // The address of the XSAVE area.
  std::array<uint64_t, 8> reserved;
  uint64_t blocked_signals;

  uint64_t instruction_pointer() const { return general[REG_RIP]; }
  uint64_t stack_pointer() const { return general[REG_RSP]; }
};
static_assert(offsetof(Registers, blocked_signals) == offsetof(ucontext_t, uc_sigmask));

inline std::optional<Registers> read_registers(SavedMemory& memory, const Thread& thread) {
  return memory.read<Registers>(thread.frame);
}

}  // namespace cr
