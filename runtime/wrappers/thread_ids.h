// glibc keeps each thread's id in its descriptor, and stamps locks with it. After a restart with
// new ids that cached id stays, so that held locks stay valid, and the kernel knows another.
#pragma once

#include <pthread.h>

#include <atomic>

#include "ckpt/sys/syscall.h"

namespace cr {

// Whether any thread's two ids may differ. While not, every wrapper passes its call on.
extern std::atomic<bool> ids_have_moved;

// Another thread's copy of a thread-local variable of the runtime's, which is at the same distance
// from every thread's descriptor.
template <class T>
T& copy_of(T& own, pthread_t thread) {
  return *pointer_to<T>(address_of(&own) - pthread_self() + thread);
}

// The kernel's id of a running thread if glibc has another, or else 0.
int moved_id(pthread_t thread);

// Only once the process has resumed.
int cached_id(pthread_t thread);

// What is known of a cached id, such as the one within a thread's CPU-time clock.
struct KnownThread {
  int cached_id = 0;
  int kernel_id = 0;
  int64_t cpu_time_offset = 0;
};
KnownThread find_thread(int cached_id);

// The id under which find_thread() knows a thread that has this cached id.
int register_cpu_clock(pthread_t thread, int cached_id);

// A job may have kept what getpid() first gave it, as a shell does in $$. A signal for that id is
// meant for the job, not for whatever has the id now. Any other id comes back as it is.
int present_pid(int pid);

// For a new thread, before it takes any lock: gives it a cached id that no resumed thread has.
void avoid_cached_ids();

void learn_id_location();
void forget_resumed_threads();
void add_resumed_thread(int64_t cpu_time_offset);
void reset_ids_after_fork();

}  // namespace cr
