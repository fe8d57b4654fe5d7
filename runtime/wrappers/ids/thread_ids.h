// Translates between a thread's two ids. glibc caches each thread's id in its struct pthread, and
// stores it in the locks that the thread holds. After a restart with new ids, the cached id is left
// as it was, so that held locks stay valid, and it then differs from the kernel's id.
#pragma once

#include <pthread.h>

#include <atomic>

#include "ckpt/state/process/thread.h"
#include "ckpt/sys/syscall.h"

namespace cr {

// Whether any thread's cached id may differ from its kernel id. While this is false, the wrappers
// just call glibc.
extern std::atomic<bool> ids_have_changed;

// Returns another thread's instance of one of the runtime's thread-local variables. Such a variable
// is at the same offset from every thread's struct pthread.
template <class T>
T& thread_local_of(T& own, pthread_t thread) {
  return *pointer_to<T>(address_of(&own) - pthread_self() + thread);
}

// Returns a running thread's kernel id if it differs from the cached id, and otherwise 0.
int changed_kernel_id(pthread_t thread);

// Valid only after the process has been restarted.
int cached_id(pthread_t thread);

// What is known about the thread with a given cached id, such as the id inside a CPU-time clock id.
struct KnownThread {
  int cached_id = 0;
  int kernel_id = 0;
  int64_t cpu_time_offset = 0;
};
KnownThread find_thread(int cached_id);

// Returns the id to put into the thread's CPU-time clock id, so that find_thread() finds the
// thread.
int register_cpu_clock(pthread_t thread, int cached_id);

// Translates the job's old pid to its current one, and returns any other id unchanged. A job may
// have stored the result of getpid(), as a shell does in $$. A signal for that id is meant for the
// job, not for whichever process has the id now. The exception is an id that now belongs to the
// caller, its parent or one of its children, which is returned unchanged.
int current_pid(int pid);

// Gives a new thread a cached id that no resumed thread has. Call it before the thread takes any
// lock.
void avoid_cached_ids();

// Looks for the cached id in glibc's private struct pthread. Call it before main().
void learn_id_location();
// Refuses a glibc whose layout is unknown. Fills in `tid_address` if the kernel has not given it.
Status check_thread_layout(ThreadRegistrations& registrations);

void forget_resumed_threads();
void add_resumed_thread(int64_t cpu_time_offset);
void reset_ids_after_fork();

}  // namespace cr
