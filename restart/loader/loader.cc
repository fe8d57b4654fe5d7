// The loader replaces the address space that it runs in. It is copied out of harm's way first, and
// entered on a stack of its own. So it is one function with no relocations: no libc, no data, no
// thread-local storage and no stack protector. The build fails if it gains any.
#include <linux/capability.h>
#include <linux/futex.h>
#include <sys/mman.h>

#include <climits>

#include "ckpt/sys/syscall.h"
#include "restart/loader/plan.h"
#include "restart/loader/x86_64/thread_pointer.h"

#define CR_STEP [[gnu::always_inline]] inline

namespace cr {
namespace {

constexpr int kRseqUnregister = 1;
constexpr long kSealCall = 462;  // mseal(), from Linux 6.10.
constexpr int kExitFailed = 125;
constexpr uint32_t kKeepProgram = ~0U;

// The job's code has not run, so the image is as good as it was.
CR_STEP void require(const LoaderPlan& plan, long result) {
  if (result >= 0) return;
  sys(SYS_write, plan.log, plan.failure, plan.failure_size);
  for (;;) sys(SYS_exit_group, kExitFailed);
}

CR_STEP void await_zero(uint32_t* word) {
  for (uint32_t seen = 0; (seen = __atomic_load_n(word, __ATOMIC_SEQ_CST)) != 0;) {
    sys(SYS_futex, word, FUTEX_WAIT, seen, nullptr);
  }
}

CR_STEP void count_down(uint32_t* word) {
  if (__atomic_sub_fetch(word, 1, __ATOMIC_SEQ_CST) == 0) sys(SYS_futex, word, FUTEX_WAKE, INT_MAX);
}

CR_STEP void move_all(const LoaderPlan& plan, LoaderMoves moves) {
  for (const LoaderMove* move = moves.first; move != moves.first + moves.count; move++) {
    require(plan, sys(SYS_mremap, move->from, move->size, move->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                      move->to));
    if (move->seal) sys(kSealCall, move->to, move->size, 0);
  }
}

CR_STEP void unmap_host(const LoaderPlan& plan) {
  // The kernel writes to a registered area whenever it resumes the thread.
  if (plan.host_rseq.area != 0) {
    require(plan, sys(SYS_rseq, plan.host_rseq.area, plan.host_rseq.size, kRseqUnregister,
                      plan.host_rseq.signature));
  }
  move_all(plan, plan.rescues);
  require(plan, sys(SYS_munmap, 0, plan.window_start));
  require(plan, sys(SYS_munmap, plan.window_end, kUserSpaceEnd - plan.window_end));
}

CR_STEP long set_bounds(const prctl_mm_map& bounds) {
  return sys(SYS_prctl, PR_SET_MM, PR_SET_MM_MAP, &bounds, sizeof bounds);
}

// Gives the kernel the old break. The program's link and the auxiliary vector only show in /proc,
// and a host may refuse either.
CR_STEP void rebuild_heap(LoaderPlan& plan) {
  const uint32_t program = plan.bounds.exe_fd;
  long result = set_bounds(plan.bounds);
  if (program != kKeepProgram) sys(SYS_close, program);
  plan.bounds.exe_fd = kKeepProgram;
  if (result < 0) result = set_bounds(plan.bounds);
  plan.bounds.auxv_size = 0;
  if (result < 0) result = set_bounds(plan.bounds);
  require(plan, result);
}

CR_STEP void drop_capabilities(const LoaderPlan& plan) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct none[2] = {};
  require(plan, sys(SYS_capset, &header, none));
}

CR_STEP void load_process(LoaderPlan& plan) {
  await_zero(&plan.threads_to_enter);
  unmap_host(plan);
  move_all(plan, plan.moves);
  rebuild_heap(plan);
  // Processes may read each other's memory, so none runs before all have theirs, nor while one has
  // capabilities, which close it to the others.
  if (plan.drop_capabilities) drop_capabilities(plan);
  if (plan.processes_loading != nullptr) {
    // The keeper waits for the count to reach one, and takes the last step.
    if (__atomic_sub_fetch(plan.processes_loading, 1, __ATOMIC_SEQ_CST) == 1) {
      sys(SYS_futex, plan.processes_loading, FUTEX_WAKE, INT_MAX);
    }
    await_zero(plan.processes_loading);
  }
  sys(SYS_close, plan.log);
  plan.log = -1;
  count_down(&plan.memory_is_missing);
}

CR_STEP void become(const LoaderThread& thread) {
  const LoaderPlan& plan = *thread.plan;
  require(plan, set_thread_pointers(thread.thread_pointer, thread.second_pointer));
  sys(SYS_set_tid_address, thread.tid_address);
  sys(SYS_set_robust_list, thread.robust_list, thread.robust_list_size);
  sys(SYS_prctl, PR_SET_NAME, thread.name);
  if (thread.rseq.area != 0 &&
      sys(SYS_rseq, thread.rseq.area, thread.rseq.size, 0, thread.rseq.signature) < 0) {
    // Its cpu_id, which now tells glibc to ask the kernel.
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
  if (!thread->is_saved) {
    sys(SYS_prctl, PR_SET_NAME, thread->name);
    sys(SYS_set_robust_list, 0, thread->robust_list_size);
    sys(SYS_set_tid_address, &plan.first_thread_lingers);
    for (;;) sys(SYS_exit, 0);
  }
  become(*thread);
  await_zero(&plan.first_thread_lingers);
  sys(SYS_futex, &plan.first_thread_lingers, FUTEX_WAKE, INT_MAX);  // The kernel wakes only one.
  using Entry = void(uint64_t, uint64_t);
  pointer_to<Entry>(plan.resume_entry)(thread->resume_argument, plan.handover);
  __builtin_unreachable();
}

}  // namespace cr
