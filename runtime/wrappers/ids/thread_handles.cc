// Wrappers of the pthread functions that pass a thread's cached id to the kernel. After a restart
// with new ids, they make the system call themselves with the right id. See thread_ids.h.
#include <sys/wait.h>

#include <cstring>

#include "ckpt/base/stack_text.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/task.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/wrappers/ids/thread_ids.h"
#include "runtime/wrappers/kernel_state/affinity.h"

namespace cr {
namespace {

constexpr int kCancelSignal = 32;
constexpr size_t kNameSize = 16;

// Calls `usual` if glibc's cached id for the thread is right, and otherwise `direct` with the
// kernel's id. `usual` returns an error number, and `direct` returns the kernel's result.
template <class Usual, class Direct>
int call_on_thread(pthread_t thread, Usual usual, Direct direct) {
  if (changed_kernel_id(thread) == 0) {
    const int error = usual();
    if (error == 0 || changed_kernel_id(thread) == 0) return error;  // Else a restart intervened.
  }
  {
    const SignalsBlocked blocked;
    if (const int tid = changed_kernel_id(thread); tid != 0) {
      const long result = direct(tid);
      return result < 0 ? static_cast<int>(-result) : 0;
    }
  }
  return usual();
}

// As in glibc, signalling a thread that is just exiting counts as a success.
long signal_thread(int tid, int signal) {
  const long result = sys(SYS_tgkill, own_pid(), tid, signal);
  return result == -ESRCH && signal != 0 ? 0 : result;
}

bool is_reserved(int signal) { return signal == kCancelSignal || signal == kControlSignal; }

long read_affinity(int tid, size_t size, cpu_set_t* cpus) {
  const long filled = sys(SYS_sched_getaffinity, tid, std::min<size_t>(size, INT_MAX), cpus);
  if (filled > 0) std::memset(reinterpret_cast<char*>(cpus) + filled, 0, size - filled);
  return filled;
}

// Reads or writes the thread's name in /proc. `call` is SYS_read or SYS_write.
long transfer_name(int tid, long call, int access, const char* name, size_t size) {
  StackText<48> path;
  path.add("/proc/self/task/").add_number(tid).add("/comm");
  const long fd = sys(SYS_open, path.c_str(), access | O_CLOEXEC);
  return fd < 0 ? fd : sys(call, Fd(fd).get(), name, size);
}

int cancel(pthread_t thread) { return CR_NEXT(pthread_cancel, kInPthread)(thread); }

// Cancels a thread whose cached id is now the kernel id of another thread. glibc would signal, and
// so cancel, that other thread. So call glibc from a task that shares everything with the caller
// except its pid: tgkill() then finds no thread.
int cancel_from_outside(pthread_t thread) {
  constexpr size_t kStackSize = 256 << 10;  // glibc may load its unwinder.
  const long stack = map_anonymous(kStackSize);
  if (stack < 0) return EAGAIN;
  const SignalsBlocked blocked;
  const long pid = cr_clone(
      CLONE_VM | CLONE_VFORK | CLONE_FS | CLONE_FILES | CLONE_SIGHAND, stack + kStackSize,
      [](void* target) { return cancel(address_of(target)); }, pointer_to<void>(thread), nullptr);
  int status = 0;
  if (pid > 0) sys_retry(SYS_wait4, pid, &status, __WALL, nullptr);
  sys(SYS_munmap, stack, kStackSize);
  return pid > 0 ? WEXITSTATUS(status) : EAGAIN;
}

bool has_id_of_another(pthread_t thread) {
  return thread != pthread_self() && changed_kernel_id(thread) != 0 &&
         sys(SYS_tgkill, own_pid(), cached_id(thread), 0) == 0;
}

}  // namespace
}  // namespace cr

using namespace cr;

// Programs built before glibc 2.34 probe with signal 0, and expect ESRCH once the thread has ended.
CR_WRAPPER int pthread_kill(pthread_t thread, int signal) {
  const auto next = signal == 0 ? CR_NEXT(pthread_kill, kInPthread, "GLIBC_2.2.5")
                                : CR_NEXT(pthread_kill, kInPthread);
  return call_on_thread(
      thread, [&] { return next(thread, signal); },
      [&](int tid) { return is_reserved(signal) ? -EINVAL : signal_thread(tid, signal); });
}

CR_WRAPPER int pthread_sigqueue(pthread_t thread, int signal, sigval value) {
  return call_on_thread(
      thread, [&] { return CR_NEXT(pthread_sigqueue, kInPthread)(thread, signal, value); },
      [&](int tid) -> long {
        if (is_reserved(signal)) return -EINVAL;
        siginfo_t info{};
        info.si_signo = signal;
        info.si_code = SI_QUEUE;
        info.si_pid = own_pid();
        info.si_uid = static_cast<uid_t>(sys(SYS_getuid));
        info.si_value = value;
        return sys(SYS_rt_tgsigqueueinfo, info.si_pid, tid, signal, &info);
      });
}

// glibc marks the thread as cancelled, and signals it only if it is in a cancellable wait. ESRCH
// means that glibc tried to, with the stale id, so the signal is sent again with the right one.
CR_WRAPPER int pthread_cancel(pthread_t thread) {
  const int error = has_id_of_another(thread) ? cancel_from_outside(thread) : cancel(thread);
  if (error != ESRCH || changed_kernel_id(thread) == 0) return error;
  return call_on_thread(
      thread, [] { return 0; }, [](int tid) { return signal_thread(tid, kCancelSignal); });
}

CR_WRAPPER int pthread_getname_np(pthread_t thread, char* name, size_t size) {
  const auto usual = [&] { return CR_NEXT(pthread_getname_np, kInPthread)(thread, name, size); };
  if (thread == pthread_self() || size < kNameSize) return usual();
  return call_on_thread(thread, usual, [&](int tid) {
    const long length = transfer_name(tid, SYS_read, O_RDONLY, name, kNameSize);
    if (length > 0) name[length - 1] = '\0';  // In place of the newline.
    return length;
  });
}

CR_WRAPPER int pthread_setname_np(pthread_t thread, const char* name) {
  const auto usual = [&] { return CR_NEXT(pthread_setname_np, kInPthread)(thread, name); };
  const size_t size = std::strlen(name);
  if (thread == pthread_self() || size >= kNameSize) return usual();
  return call_on_thread(
      thread, usual, [&](int tid) { return transfer_name(tid, SYS_write, O_WRONLY, name, size); });
}

CR_WRAPPER int pthread_getaffinity_np(pthread_t thread, size_t size, cpu_set_t* cpus) {
  return call_on_thread(
      thread, [&] { return CR_NEXT(pthread_getaffinity_np, kInPthread)(thread, size, cpus); },
      [&](int tid) { return read_affinity(tid, size, cpus); });
}

CR_WRAPPER int pthread_setaffinity_np(pthread_t thread, size_t size, const cpu_set_t* cpus) {
  const auto next = CR_NEXT(pthread_setaffinity_np, kInPthread);
  const auto pin = [&](size_t present_size, const cpu_set_t* present) -> long {
    return call_on_thread(
        thread, [&] { return next(thread, present_size, present); },
        [&](int tid) { return sys(SYS_sched_setaffinity, tid, present_size, present); });
  };
  return static_cast<int>(with_current_cpus(size, cpus, pin));
}

CR_WRAPPER int pthread_getschedparam(pthread_t thread, int* policy, sched_param* parameters) {
  return call_on_thread(
      thread, [&] { return CR_NEXT(pthread_getschedparam)(thread, policy, parameters); },
      [&](int tid) {
        const long found = sys(SYS_sched_getscheduler, tid);
        if (found < 0) return found;
        *policy = static_cast<int>(found);
        return sys(SYS_sched_getparam, tid, parameters);
      });
}

CR_WRAPPER int pthread_setschedparam(pthread_t thread, int policy, const sched_param* parameters) {
  return call_on_thread(
      thread, [&] { return CR_NEXT(pthread_setschedparam)(thread, policy, parameters); },
      [&](int tid) { return sys(SYS_sched_setscheduler, tid, policy, parameters); });
}

CR_WRAPPER int pthread_setschedprio(pthread_t thread, int priority) {
  const sched_param parameters{priority};
  return call_on_thread(
      thread, [&] { return CR_NEXT(pthread_setschedprio, kInPthread)(thread, priority); },
      [&](int tid) { return sys(SYS_sched_setparam, tid, &parameters); });
}

// The CPU set is the last attribute that glibc fills in, and the only one that needs the thread's
// id. If that fails, the other attributes are valid and own no memory yet, so only the set is added
// here.
CR_WRAPPER int pthread_getattr_np(pthread_t thread, pthread_attr_t* attributes) {
  *attributes = {};  // After such a failure, an older glibc leaves the set's pointer unset.
  const int error = CR_NEXT(pthread_getattr_np, kInPthread)(thread, attributes);
  if ((error != 0 && error != ESRCH) || changed_kernel_id(thread) == 0) return error;
  cpu_set_t cpus[8];  // The kernel supports at most 8192 CPUs.
  long size = 0;
  call_on_thread(
      thread, [] { return 0; },
      [&](int tid) { return size = read_affinity(tid, sizeof cpus, cpus); });
  if (size <= 0) return 0;
  return CR_NEXT(pthread_attr_setaffinity_np, kInPthread)(attributes, size, cpus);
}
