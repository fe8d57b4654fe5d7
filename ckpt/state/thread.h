// One thread. Its registers, vector state and signal mask are in the signal frame on its stack.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/state/signal_state.h"

namespace cr {

// What a thread has told the kernel, and must tell it again itself.
struct ThreadAnchors {
  uint64_t thread_pointer = 0;  // FS base.
  uint64_t second_pointer = 0;  // GS base.
  uint64_t tid_address = 0;
  uint64_t robust_list = 0;
  uint64_t robust_list_size = 0;
  uint64_t rseq = 0;
  uint32_t rseq_size = 0;
  uint32_t rseq_signature = 0;

  template <class V>
  void fields(V& v) {
    v(1, "thread_pointer", thread_pointer);
    v(2, "second_pointer", second_pointer);
    v(3, "tid_address", tid_address);
    v(4, "robust_list", robust_list);
    v(5, "robust_list_size", robust_list_size);
    v(6, "rseq", rseq);
    v(7, "rseq_size", rseq_size);
    v(8, "rseq_signature", rseq_signature);
  }
};

struct Thread {
  int tid = 0;
  String name;
  uint64_t frame = 0;            // The address of the kernel's ucontext_t.
  uint64_t resume_argument = 0;  // For Process::resume_entry.
  ThreadAnchors anchors;
  Vector<uint32_t> pinned_cpus;  // Empty unless the job pinned the thread.
  int nice_increase = 0;
  int scheduling_policy = -1;  // Negative unless the job has chosen the policy or the priority.
  int scheduling_priority = 0;
  bool has_memory_policy = false;  // One of the job's choice.
  MemoryPolicy memory_policy;
  int seccomp_filters = 0;  // Those that the runtime has recorded, and installs again.
  Vector<PendingSignal> pending;
  int64_t cpu_time = 0;

  template <class V>
  void fields(V& v) {
    v(1, "tid", tid);
    v(2, "name", name);
    v(3, "frame", frame);
    v(4, "resume_argument", resume_argument);
    v(5, "anchors", anchors);
    v(6, "pinned_cpus", pinned_cpus);
    v(7, "nice_increase", nice_increase);
    v(8, "pending", pending);
    v(9, "cpu_time", cpu_time);
    v(10, "scheduling_policy", scheduling_policy);
    v(11, "scheduling_priority", scheduling_priority);
    v(12, "has_memory_policy", has_memory_policy);
    v(13, "memory_policy", memory_policy);
    v(14, "seccomp_filters", seccomp_filters);
  }
};

// The calling thread's. Needs no allocator and little stack.
ThreadAnchors capture_anchors();
// Whether the calling thread has this rseq area, and whether it has any at all.
bool is_rseq_registered(uint64_t area, uint32_t size, uint32_t signature);
bool has_rseq_area();

// Fills in what another thread of the same process can see: the name, pinning and priority.
Status capture_scheduling(Thread& thread, const Inheritance& inherited);
// Warns of what this host does not allow.
void restore_scheduling(const Thread& thread, int new_tid, const Inheritance& inherited);

// Gives the calling thread the NUMA policy of `thread`. Threads that it starts inherit the policy.
void adopt_memory_policy(const Thread& thread, const Inheritance& inherited);

}  // namespace cr
