// The state of one run of a job, and how a restart hands it to the runtime in the image. That
// runtime may be older than the restart, so all of this is part of the image format.
//
// Every thread enters Process::resume_entry(Thread::resume_argument, const Handover*) with all
// signals blocked and its thread pointer, tid address, robust list and rseq area in place. By then
// all memory, descriptors, handlers and timers are the job's, in every process of the tree.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/state/cpu/x86_64/cpu.h"
#include "ckpt/state/memory/mapping.h"

namespace cr {

// The CPU time that a child and its descendants had used before the restart, in nanoseconds.
struct EarlierChildUsage {
  int pid = 0;
  int64_t user = 0;
  int64_t system = 0;

  template <class V>
  void fields(V& v) {
    v(1, "pid", pid);
    v(2, "user", user);
    v(3, "system", system);
  }
};

// What the runtime keeps for the length of one run.
struct RunState {
  JobContext context;
  int leader = 0;  // This and `keeper` are process ids, as in Membership.
  int keeper = 0;

  // The rest is set only by a restart.
  Vector<Mapping> copied_mappings;  // See AddressSpaceNotes.
  // The job's program. /proc/self/exe may lead to the restorer's program instead.
  String program;
  bool has_wrong_program_link = false;  // It does, and `program` is still on disk.
  Cpu earlier_cpu;                      // Of the host that wrote the image.
  int64_t monotonic_step = 0;           // How far CLOCK_MONOTONIC has moved since the checkpoint.
  // Where the running kernel's vDSO is mapped.
  Range kernel_vdso;
  Range loader;  // To unmap once every thread has left it.
  // The threads' vector registers, converted for this CPU. To unmap once every thread has returned
  // through its signal frame.
  Range vector_states;
  Vector<EarlierChildUsage> child_usage;

  template <class V>
  void fields(V& v) {
    v(1, "context", context);
    v(2, "leader", leader);
    v(3, "keeper", keeper);
    v(4, "stand_ins", copied_mappings);
    v(5, "program", program);
    v(6, "earlier_cpu", earlier_cpu);
    v(7, "monotonic_step", monotonic_step);
    v(8, "kernel_vdso", kernel_vdso);
    v(9, "loader", loader);
    v(10, "vector_states", vector_states);
    v(11, "child_usage", child_usage);
    v(12, "has_wrong_program_link", has_wrong_program_link);
  }
};

// An encoded RunState, in the loader's memory.
struct Handover {
  uint64_t record = 0;  // The address of the encoded bytes.
  uint64_t size = 0;
};
static_assert(sizeof(Handover) == 16);

}  // namespace cr
