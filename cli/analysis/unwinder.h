// Walks the stacks of a saved process, through libunwind's remote accessors.
#pragma once

#include "cli/analysis/module.h"

struct unw_addr_space;

namespace cr {

struct CodeAddress {
  uint64_t address = 0;
  bool after_call = false;  // A return address, which may lie just past its function.

  uint64_t within_function() const { return after_call ? address - 1 : address; }
};

inline constexpr size_t kMaxFrames = 100000;

class Unwinder {
 public:
  Unwinder(SavedMemory& memory, std::span<const Module> modules);
  Unwinder(const Unwinder&) = delete;
  Unwinder& operator=(const Unwinder&) = delete;
  ~Unwinder();

  // Innermost first. Ends early where the stack cannot be followed.
  Vector<CodeAddress> unwind(const Thread& thread);

 private:
  SavedMemory& memory_;
  std::span<const Module> modules_;
  unw_addr_space* space_;
};

}  // namespace cr
