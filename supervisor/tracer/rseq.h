// The restartable sequences of a thread that the tracer has stopped in the job's own code.
#pragma once

#include "supervisor/tracer/ptrace.h"
#include "supervisor/tracer/x86_64/registers.h"

namespace cr {

struct RseqConfiguration {
  uint64_t address = 0;  // 0 if the thread has no area, and before Linux 5.13.
  uint32_t size = 0;
  uint32_t signature = 0;
  uint64_t unused = 0;
};

inline RseqConfiguration rseq_of(int tid) {
  constexpr int kGetRseqConfiguration = 0x420f;
  RseqConfiguration rseq;
  trace(kGetRseqConfiguration, tid, sizeof rseq, &rseq);
  return rseq;
}

// The kernel aborts a critical section only if the thread is about to return into it, which a
// thread on its way to the runtime is not.
inline void abort_rseq_section(int tid, Registers& registers) {
  constexpr uint64_t kSectionPointerOffset = 8;
  struct Section {
    uint64_t version_and_flags, start, size, abort;
  };
  const uint64_t pointer =
      read_value<uint64_t>(tid, rseq_of(tid).address + kSectionPointerOffset).value_or(0);
  const std::optional<Section> section = read_value<Section>(tid, pointer);
  if (section && registers.instruction_pointer() - section->start < section->size)
    registers.jump_to(section->abort);
}

}  // namespace cr
