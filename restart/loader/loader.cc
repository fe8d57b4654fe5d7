// The loader: the last stage of a restart, which replaces the address space that it runs in with
// the job's. It is first copied into the staging area, and entered on a stack of its own. It must
// therefore compile to one function with no relocations: no libc, no data, no thread-local storage
// and no stack protector. The build fails if it gains any of these.
#include <linux/capability.h>
#include <linux/futex.h>
#include <sys/mman.h>

#include <cerrno>
#include <climits>

#include "ckpt/sys/syscall.h"
#include "restart/loader/plan.h"
#include "restart/loader/x86_64/thread_pointer.h"

#define CR_LOADER_INLINE [[gnu::always_inline]] inline

namespace cr {
namespace {

constexpr int kRseqUnregister = 1;
constexpr long kSealCall = 462;  // mseal(), from Linux 6.10.
constexpr int kExitFailed = 125;
constexpr uint32_t kKeepProgram = ~0U;

// Exits with the plan's message if a system call has failed. None of the job's code has run yet, so
// the image can still be resumed.
CR_LOADER_INLINE void require(const LoaderPlan& plan, long result) {
  if (result >= 0) return;
  sys(SYS_write, plan.log, plan.failure, plan.failure_size);
  for (;;) sys(SYS_exit_group, kExitFailed);
}

CR_LOADER_INLINE void await_zero(uint32_t* word) {
  for (uint32_t seen = 0; (seen = __atomic_load_n(word, __ATOMIC_SEQ_CST)) != 0;) {
    sys(SYS_futex, word, FUTEX_WAIT, seen, nullptr);
  }
}

CR_LOADER_INLINE void count_down(uint32_t* word) {
  if (__atomic_sub_fetch(word, 1, __ATOMIC_SEQ_CST) == 0) sys(SYS_futex, word, FUTEX_WAKE, INT_MAX);
}

CR_LOADER_INLINE void move_all(const LoaderPlan& plan, LoaderMoves moves) {
  for (const LoaderMove* move = moves.first; move != moves.first + moves.count; move++) {
    require(plan, sys(SYS_mremap, move->from, move->size, move->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                      move->to));
    if (move->seal) sys(kSealCall, move->to, move->size, 0);
  }
}

CR_LOADER_INLINE void unmap_restorer(const LoaderPlan& plan) {
  // Unregister the restorer's rseq area before unmapping it, because the kernel writes to a
  // registered area whenever it resumes the thread.
  if (plan.restorer_rseq.area != 0) {
    require(plan, sys(SYS_rseq, plan.restorer_rseq.area, plan.restorer_rseq.size, kRseqUnregister,
                      plan.restorer_rseq.signature));
  }
  move_all(plan, plan.early_moves);
  require(plan, sys(SYS_munmap, 0, plan.area_start));
  require(plan, sys(SYS_munmap, plan.area_end, kUserSpaceEnd - plan.area_end));
}

CR_LOADER_INLINE long set_bounds(const prctl_mm_map& bounds) {
  return sys(SYS_prctl, PR_SET_MM, PR_SET_MM_MAP, &bounds, sizeof bounds);
}

// Gives the kernel the job's program break and other memory bounds. A host may refuse to set
// /proc/PID/exe or the auxiliary vector. Both only show in /proc, so the call is retried without
// them.
CR_LOADER_INLINE void restore_memory_bounds(LoaderPlan& plan) {
  const uint32_t program = plan.bounds.exe_fd;
  long result = set_bounds(plan.bounds);
  if (program != kKeepProgram) sys(SYS_close, program);
  plan.bounds.exe_fd = kKeepProgram;
  if (result < 0) result = set_bounds(plan.bounds);
  plan.bounds.auxv_size = 0;
  if (result < 0) result = set_bounds(plan.bounds);
  require(plan, result);
}

CR_LOADER_INLINE void drop_capabilities(const LoaderPlan& plan) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct none[2] = {};
  require(plan, sys(SYS_capset, &header, none));
}

CR_LOADER_INLINE void load_process(LoaderPlan& plan) {
  await_zero(&plan.threads_to_enter);
  unmap_restorer(plan);
  move_all(plan, plan.moves);
  restore_memory_bounds(plan);
  // The job's processes may read each other's memory. So no process runs until all have their
  // memory and have dropped their capabilities, which would make the kernel deny the others access.
  if (plan.drop_capabilities) drop_capabilities(plan);
  if (plan.processes_loading != nullptr) {
    // The keeper waits for the count to reach one, and then sets it to zero to start the job.
    if (__atomic_sub_fetch(plan.processes_loading, 1, __ATOMIC_SEQ_CST) == 1) {
      sys(SYS_futex, plan.processes_loading, FUTEX_WAKE, INT_MAX);
    }
    timespec interval;
    interval.tv_sec = 2;
    interval.tv_nsec = 0;
    for (uint32_t seen = 0;
         (seen = __atomic_load_n(plan.processes_loading, __ATOMIC_SEQ_CST)) != 0;) {
      if (sys(SYS_futex, plan.processes_loading, FUTEX_WAIT, seen, &interval) == -ETIMEDOUT &&
          sys(SYS_kill, plan.keeper, 0) < 0)
        sys(SYS_exit_group, kExitFailed);
    }
  }
  sys(SYS_close, plan.log);
  plan.log = -1;
  count_down(&plan.memory_is_missing);
}

CR_LOADER_INLINE void restore_thread(const LoaderThread& thread) {
  const LoaderPlan& plan = *thread.plan;
  require(plan, set_thread_pointers(thread.thread_pointer, thread.second_pointer));
  sys(SYS_set_tid_address, thread.tid_address);
  sys(SYS_set_robust_list, thread.robust_list, thread.robust_list_size);
  sys(SYS_prctl, PR_SET_NAME, thread.name);
  if (thread.rseq.area != 0 &&
      sys(SYS_rseq, thread.rseq.area, thread.rseq.size, 0, thread.rseq.signature) < 0) {
    // Set the area's cpu_id to RSEQ_CPU_ID_REGISTRATION_FAILED, so that glibc asks the kernel.
    pointer_to<int32_t>(thread.rseq.area)[1] = -2;
  }
  for (const siginfo_t* info = thread.pending; info != thread.pending + thread.pending_count;
       info++) {
    require(plan,
            sys(SYS_rt_tgsigqueueinfo, sys(SYS_getpid), sys(SYS_gettid), info->si_signo, info));
  }
}

}  // namespace

extern "C" [[noreturn]] void cr_loader(const LoaderThread* thread) {
  LoaderPlan& plan = *thread->plan;
  if (thread->is_first) {
    load_process(plan);
  } else {
    if (plan.drop_capabilities) drop_capabilities(plan);
    count_down(&plan.threads_to_enter);
    await_zero(&plan.memory_is_missing);
  }
  // The job's first thread had exited before the checkpoint, so this thread exits too. The kernel
  // then clears first_thread_must_exit, which lets the other threads go on.
  if (!thread->is_saved) {
    sys(SYS_prctl, PR_SET_NAME, thread->name);
    sys(SYS_set_robust_list, 0, thread->robust_list_size);
    sys(SYS_set_tid_address, &plan.first_thread_must_exit);
    for (;;) sys(SYS_exit, 0);
  }
  restore_thread(*thread);
  await_zero(&plan.first_thread_must_exit);
  // When the first thread exits, the kernel wakes only one waiter, so that waiter wakes the rest.
  sys(SYS_futex, &plan.first_thread_must_exit, FUTEX_WAKE, INT_MAX);
  using Entry = void(uint64_t, uint64_t);
  pointer_to<Entry>(plan.resume_entry)(thread->resume_argument, plan.handover);
  __builtin_unreachable();
}

}  // namespace cr
