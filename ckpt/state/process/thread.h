// The record of one thread, and its scheduling settings. A thread's registers, vector state and
// signal mask are not here, because the signal frame on its stack holds them.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/state/process/signal_state.h"

namespace cr {

// The addresses that a thread has registered with the kernel. Only the thread itself can register
// them again.
struct ThreadRegistrations {
  uint64_t thread_pointer = 0;  // FS base.
  uint64_t second_pointer = 0;  // GS base.
  uint64_t tid_address = 0;     // The word that the kernel clears when the thread exits.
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
  uint64_t frame = 0;            // The address of the ucontext_t in the thread's signal frame.
  uint64_t resume_argument = 0;  // Passed to Process::resume_entry.
  ThreadRegistrations registrations;
  Vector<uint32_t> pinned_cpus;  // Empty unless the job pinned the thread.
  int nice_increase = 0;         // The thread's nice value minus the one that the run inherited.
  int scheduling_policy = -1;    // Negative unless the job has changed the policy or the priority.
  int scheduling_priority = 0;
  bool has_memory_policy = false;  // The job has set a NUMA policy for this thread.
  MemoryPolicy memory_policy;
  // The number of filters that the runtime has recorded and will install again.
  int seccomp_filters = 0;
  Vector<PendingSignal> pending;
  int64_t cpu_time = 0;  // In nanoseconds, including earlier runs.

  template <class V>
  void fields(V& v) {
    v(1, "tid", tid);
    v(2, "name", name);
    v(3, "frame", frame);
    v(4, "resume_argument", resume_argument);
    v(5, "anchors", registrations);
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

// Reads the calling thread's registrations. Allocates nothing and uses little stack.
// Stands for `tid_address` if the kernel lacks PR_GET_TID_ADDRESS. It is never saved.
inline constexpr uint64_t kUnknownTidAddress = UINT64_MAX;

ThreadRegistrations capture_thread_registrations();
// Where glibc is expected to keep a thread's id within its struct pthread.
uint64_t cached_id_offset();
// Whether the calling thread has registered this rseq area, and whether it has registered any.
bool is_rseq_registered(uint64_t area, uint32_t size, uint32_t signature);
bool has_rseq_area();

// Fills in the thread's name, CPU affinity and priority. Any thread of the process may call it.
Status capture_scheduling(Thread& thread, const Inheritance& inherited);
// Restores the thread's CPU affinity and priority, and warns if this host does not allow the
// priority.
void restore_scheduling(const Thread& thread, int new_tid, const Inheritance& inherited);

// Gives the calling thread the NUMA policy of `thread`. Threads that it starts inherit the policy.
void restore_thread_memory_policy(const Thread& thread, const Inheritance& inherited);

}  // namespace cr
