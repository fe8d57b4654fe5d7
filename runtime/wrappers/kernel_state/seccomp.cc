#include "runtime/wrappers/kernel_state/seccomp.h"

#include <ckpt.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cstring>

#include "ckpt/proc/seccomp_program.h"
#include "ckpt/sys/log.h"
#include "runtime/core/wrapped_function.h"

namespace cr {

struct SeccompFilter {
  const SeccompFilter* previous;
  uint64_t serial;  // Increases in the order of installation.
  unsigned flags;
  bool by_prctl;  // The job installed it with prctl(), and not with seccomp().
  uint16_t length;
  sock_filter program[BPF_MAXINSNS];  // Only the pages in use take memory.
};

namespace {

constexpr unsigned kNewListener = 1 << 3;  // SECCOMP_FILTER_FLAG_NEW_LISTENER
constexpr unsigned kAllThreads = SECCOMP_FILTER_FLAG_TSYNC;
constexpr unsigned kAllThreadsWithErrno = 1 << 4;  // SECCOMP_FILTER_FLAG_TSYNC_ESRCH

CR_THREAD_LOCAL const SeccompFilter* thread_filter;
// The newest filter that was installed in all threads at once.
std::atomic<const SeccompFilter*> process_filter = nullptr;
std::atomic<uint64_t> last_serial = 0;

// Every checkpoint makes these calls in the job's threads, or in a process that inherits their
// filters.
constexpr int kCheckpointCalls[] = {
    SYS_rt_sigreturn, SYS_rt_sigprocmask, SYS_rt_sigaction, SYS_getpid,     SYS_gettid,
    SYS_mmap,         SYS_munmap,         SYS_madvise,      SYS_prctl,      SYS_clone,
    SYS_futex,        SYS_openat,         SYS_read,         SYS_close,      SYS_getdents64,
    SYS_socket,       SYS_sendmsg,        SYS_recvmsg,      SYS_ioprio_get, SYS_get_robust_list,
    SYS_rseq,         SYS_membarrier,     SYS_personality,  SYS_getitimer,  SYS_get_mempolicy};

// Call this before installing the filter, which may forbid writing the warning.
void warn_if_fatal_to_checkpoints(bool is_strict, const sock_fprog* program) {
  const auto is_fatal = [&](int call) {
    return seccomp_filter_kills({program->filter, program->len}, call);
  };
  if (!is_strict && (program == nullptr || program->filter == nullptr ||
                     std::ranges::none_of(kCheckpointCalls, is_fatal))) {
    return;
  }
  log_problem("warning: ",
              "a process of the job is installing a seccomp filter that punishes system calls "
              "which a checkpoint makes, so a checkpoint may kill it; turn the program's sandbox "
              "off");
}

long install_and_record(const SystemCall& call, unsigned flags) {
  // Map the memory first, since the new filter may forbid mmap().
  const long memory = map_anonymous(sizeof(SeccompFilter));
  const SeccompFilter* previous = own_seccomp_filter();
  const long result = call.make();
  if (memory < 0) return result;
  if (result != 0) {
    sys(SYS_munmap, memory, sizeof(SeccompFilter));
    return result;
  }
  const sock_fprog& program = *call.pointer<const sock_fprog>(2);
  SeccompFilter& filter = *pointer_to<SeccompFilter>(memory);
  filter.previous = previous;
  filter.serial = ++last_serial;
  filter.flags = flags & ~(kAllThreads | kAllThreadsWithErrno);
  filter.by_prctl = call.number == SYS_prctl;
  filter.length = program.len;
  std::memcpy(filter.program, program.filter, program.len * sizeof(sock_filter));
  thread_filter = &filter;
  if ((flags & kAllThreads) != 0) process_filter = &filter;
  return result;
}

}  // namespace

long call_seccomp(const SystemCall& call) {
  const bool by_prctl = call.number == SYS_prctl;
  const bool is_strict = by_prctl
                             ? call.integer(1) == SECCOMP_MODE_STRICT
                             : call.integer(0) == SECCOMP_SET_MODE_STRICT && call.integer(1) == 0;
  const bool is_filter = by_prctl ? call.integer(1) == SECCOMP_MODE_FILTER
                                  : call.integer(0) == SECCOMP_SET_MODE_FILTER;
  const unsigned flags = by_prctl ? 0 : call.integer(1);
  if (is_strict || is_filter) warn_if_fatal_to_checkpoints(is_strict, call.pointer<sock_fprog>(2));
  // A filter that is not recorded makes checkpoints fail. An earlier filter may forbid getpid(), so
  // a child of vfork() cannot be told from its parent. Its filter is recorded in their shared
  // memory, and the parent's checkpoints then fail too.
  if (!is_filter || (flags & kNewListener) != 0) return call.make();
  ckpt_disable();
  const long result = install_and_record(call, flags);
  ckpt_enable();
  return result;
}

const SeccompFilter* own_seccomp_filter() {
  const SeccompFilter* shared = process_filter;
  const bool is_own_newer =
      shared == nullptr || (thread_filter != nullptr && thread_filter->serial > shared->serial);
  return is_own_newer ? thread_filter : shared;
}

void inherit_seccomp_filter(const SeccompFilter* filter) { thread_filter = filter; }

int count_filters(const SeccompFilter* newest) {
  int count = 0;
  for (; newest != nullptr; newest = newest->previous) count++;
  return count;
}

const SeccompFilter* first_filters(const SeccompFilter* newest, int count) {
  while (newest != nullptr && count_filters(newest) > count) newest = newest->previous;
  return newest;
}

const SeccompFilter* newest_common_filter(const SeccompFilter* one, const SeccompFilter* other) {
  while (one != other && one != nullptr && other != nullptr) {
    const SeccompFilter*& newer = one->serial > other->serial ? one : other;
    newer = newer->previous;
  }
  return one == other ? one : nullptr;
}

long reinstall_filters(const SeccompFilter* installed, const SeccompFilter* newest,
                       bool in_all_threads) {
  while (installed != newest) {
    const SeccompFilter* next = newest;
    while (next->previous != installed) next = next->previous;
    const sock_fprog program{next->length, const_cast<sock_filter*>(next->program)};
    // Use the job's own system call if possible, since an earlier filter may allow only one of
    // prctl() and seccomp().
    const long result = next->by_prctl && !in_all_threads
                            ? sys(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)
                            : sys(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                                  next->flags | (in_all_threads ? kAllThreads : 0), &program);
    if (result != 0) return result < 0 ? result : -ESRCH;
    installed = next;
  }
  return 0;
}

}  // namespace cr
