#include "runtime/wrappers/ids/thread_ids.h"

#include <sys/wait.h>

#include <algorithm>

#include "ckpt/sys/futex.h"
#include "ckpt/sys/log.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/wrappers/common/without_restart.h"

namespace cr {
namespace {

// The kernel gives out no id this large, so adding it makes a cached id that equals no kernel id.
constexpr int kIdLimit = 1 << 22;

struct OwnId {
  int kernel_id;  // 0 if it equals the cached id.
  bool resumed;
};
CR_THREAD_LOCAL OwnId own_id;

// Where the cached id lies in glibc's struct pthread, or 0 if it is not where it was expected.
uint64_t id_offset = 0;

// The threads that the last restart restored. Entries are added only while all threads are stopped.
KnownThread first_threads[64];
std::span<KnownThread> thread_table = first_threads;
size_t resumed_count = 0;
constinit Mutex table_mutex;

// The old and the current pid of a process that was restarted with a new id. Its children inherit
// both.
int first_pid = 0;
int first_pid_now = 0;

std::atomic_ref<int> cached_id_in(pthread_t thread) {
  return std::atomic_ref(*pointer_to<int>(thread + id_offset));
}

// The old table stays mapped, since a thread may have been stopped while reading it.
void grow_table() {
  const size_t size = thread_table.size() * 16;
  const long start = map_anonymous(size * sizeof(KnownThread));
  if (start < 0) die("no memory is left for the table of the job's threads");
  std::ranges::copy(thread_table, pointer_to<KnownThread>(start));
  thread_table = {pointer_to<KnownThread>(start), size};
}

KnownThread* find_resumed(int id) {
  return without_restart([&]() -> KnownThread* {
    const size_t count = resumed_count;
    std::atomic_signal_fence(std::memory_order_seq_cst);  // The table never shrinks.
    for (KnownThread& thread : std::span(thread_table.data(), count)) {
      if (thread.cached_id == id) return &thread;
    }
    return nullptr;
  });
}

int unused_id(int id) {
  while (find_resumed(id) != nullptr) id += kIdLimit;
  return id;
}

}  // namespace

std::atomic<bool> ids_have_changed = false;

int cached_id(pthread_t thread) { return cached_id_in(thread); }

// The cached id is cleared when a thread ends.
int changed_kernel_id(pthread_t thread) {
  if (!ids_have_changed || cached_id(thread) <= 0) return 0;
  return std::atomic_ref(thread_local_of(own_id, thread).kernel_id);
}

KnownThread find_thread(int id) {
  return without_restart([&] {
    const KnownThread* resumed = find_resumed(id);
    return resumed != nullptr ? *resumed : KnownThread{id, id % kIdLimit, 0};
  });
}

int register_cpu_clock(pthread_t thread, int id) {
  if (resume_serial == 0 || thread_local_of(own_id, thread).resumed) return id;
  if (ids_have_changed)
    return unused_id(id);  // The thread may not have run avoid_cached_ids() yet.
  // The new thread may have the id of a resumed thread that has exited, whose offset must not
  // apply.
  if (KnownThread* ended = find_resumed(id)) ended->cpu_time_offset = 0;
  return id;
}

int current_pid(int pid) {
  if (pid <= 0 || pid != first_pid || pid == own_pid() || pid == sys(SYS_getppid)) return pid;
  siginfo_t unused;
  // If the caller's parent or one of its children has that id now, the id is taken to mean that
  // process.
  const bool is_child =
      sys(SYS_waitid, P_PID, pid, &unused, WEXITED | WNOHANG | WNOWAIT | __WALL, nullptr) == 0;
  return is_child ? pid : first_pid_now;
}

void avoid_cached_ids() {
  const auto is_taken = [] { return !own_id.resumed && find_resumed(cached_id(pthread_self())); };
  if (!is_taken()) return;
  const SignalsBlocked blocked;
  if (!is_taken()) return;
  own_id.kernel_id = own_tid();
  cached_id_in(pthread_self()) = unused_id(own_id.kernel_id);
}

void learn_id_location() {
  if (id_offset != 0) return;
  const uint64_t offset = cached_id_offset();
  if (*pointer_to<int>(pthread_self() + offset) == own_tid()) id_offset = offset;
}

Status check_thread_layout(ThreadRegistrations& registrations) {
  if (id_offset == 0) {
    return failure("glibc 2.", glibc_minor_version(), " keeps its thread ids where this ckpt does ",
                   "not expect them, so the job could not be resumed; use a newer ckpt");
  }
  if (registrations.tid_address != kUnknownTidAddress) return {};
  // Since glibc 2.43 the word that the kernel clears is a join state, and no longer the id.
  if (glibc_minor_version() >= 43) {
    return failure("this kernel lacks PR_GET_TID_ADDRESS, which a job on glibc 2.43 or later ",
                   "needs; use a kernel with CONFIG_CHECKPOINT_RESTORE");
  }
  registrations.tid_address = registrations.thread_pointer + id_offset;
  return {};
}

void forget_resumed_threads() {
  resumed_count = 0;
  ids_have_changed = false;
}

void add_resumed_thread(int64_t cpu_time_offset) {
  const int kernel_id = own_tid();
  const int id = cached_id(pthread_self());
  own_id = {id != kernel_id ? kernel_id : 0, true};
  if (id != kernel_id) ids_have_changed = true;
  if (kernel_id == own_pid() && (id != kernel_id || id == first_pid)) {
    first_pid = id;
    first_pid_now = kernel_id;
  }
  const LockGuard locked(table_mutex);
  if (resumed_count == thread_table.size()) grow_table();
  thread_table[resumed_count++] = {id, kernel_id, cpu_time_offset};
}

// fork() has updated the cached id of the child's only thread.
void reset_ids_after_fork() {
  own_id = {};
  forget_resumed_threads();
}

}  // namespace cr
