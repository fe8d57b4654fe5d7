#include "runtime/pause.h"

#include <ckpt.h>
#include <sys/mman.h>

#include "ckpt/job/terminal.h"
#include "ckpt/sys/arena.h"
#include "ckpt/sys/task.h"
#include "runtime/agenda.h"
#include "runtime/files/attachment.h"
#include "runtime/files/inode_aliases.h"
#include "runtime/job.h"
#include "runtime/last_error.h"
#include "runtime/leader.h"
#include "runtime/run_state.h"
#include "runtime/triggers.h"
#include "runtime/user_hooks.h"
#include "runtime/working_memory.h"
#include "runtime/wrappers/affinity.h"
#include "runtime/x86_64/context.h"

namespace cr {
namespace {

constexpr size_t kWorkStackSize = 256 * kKiB;

// Needs no allocator, since there may be no memory at all.
class WorkStack {
 public:
  WorkStack()
      : start_(sys(SYS_mmap, 0, kWorkStackSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                   -1, 0)) {}

  bool valid() const { return start_ >= 0; }
  Range range() const { return {static_cast<uint64_t>(start_), start_ + kWorkStackSize}; }
  // Not a destructor: after a restart the stack is gone, and its addresses may be another's.
  void unmap() const {
    if (valid()) sys(SYS_munmap, start_, kWorkStackSize);
  }

 private:
  long start_;
};

// Filters that the threads shared are shared again, or the job could not add one to all threads.
Status restore_seccomp_filters(StoppedThread& self) {
  const SeccompFilter* common = self.seccomp_filter;
  bool differ = false;
  for (const StoppedThread* other = self.next; other != nullptr; other = other->next) {
    common = newest_common_filter(common, other->seccomp_filter);
    differ |= other->seccomp_filter != self.seccomp_filter;
  }
  std::atomic<long> result = reinstall_filters(nullptr, common, self.next != nullptr);
  if (differ && result == 0) {
    const auto install_the_rest = [&](StoppedThread& thread) {
      if (const long own = reinstall_filters(common, thread.seccomp_filter, false)) result = own;
    };
    run_on_other_threads(self, install_the_rest);
    install_the_rest(self);
  }
  return check(result, "the job must not go on without its seccomp filters, and cannot have them");
}

Status take_over(const Handover& handover, StoppedThread& self, const ProcessHabits& habits) {
  const int saved_pid = std::exchange(job.pid, own_pid());
  CR_ASSIGN(const RunState state, decode<RunState>({pointer_to(handover.record), handover.size}));
  CR_TRY(adopt_run_state(state));
  resume_journal(state.context);
  alias_changed_inodes();
  adopt_cpu_moves(state.context.inherited.moved_cpus);
  restore_process_habits(habits);
  note_process_resumed(state.monotonic_step);
  const auto resume_thread = [](StoppedThread& thread) {
    note_thread_resumed(thread.clock);
    restore_thread_habits(thread.habits, job.pid == job.membership.leader);
    send_missed_parent_death_signal(thread.habits.parent_death_signal);
    prepare_for_frame(thread.frame);
  };
  resume_thread(self);
  // With that, every thread has shown that it has left the loader.
  run_on_other_threads(self, resume_thread);
  sys(SYS_munmap, state.loader.start, state.loader.size());
  apply_terminal_changes(state.context, saved_pid, job.pid == job.membership.leader);
  install_triggers();
  forget_agenda();
  forget_background_save();
  if (job.pid == job.membership.leader) start_agenda(state.context);
  return restore_seccomp_filters(self);
}

// The image caught the runtime in mid-checkpoint, with pointers to memory that it left out.
void resume_process(const Handover& handover, StoppedThread& self, const ProcessHabits& habits) {
  forget_arena();
  forget_run_state();
  set_log_descriptor(2);
  const WorkStack stack;
  if (!stack.valid()) die("the resumed job has no memory to spare; raise ulimit -v");
  call_on_stack(stack.range(), [&] {
    if (const Status taken = take_over(handover, self, habits); !taken.ok())
      exit_with(taken.error());
  });
  stack.unmap();
}

int api_result(Outcome outcome) {
  if (outcome == Outcome::kResumed) return CKPT_RESUMED;
  return outcome == Outcome::kSaved ? CKPT_SAVED : CKPT_FAILED;
}

}  // namespace

Outcome pause_process(ucontext_t& frame, bool called, FunctionRef<Outcome(Pause&)> work) {
  const SignalSet hook_mask = called ? interrupted_mask(frame) : kAllSignals;
  const size_t hooks = run_before_hooks(hook_mask);
  note_parent_at_checkpoint();
  ProcessHabits habits;
  StoppedThread self(frame);
  Outcome outcome = Outcome::kFailed;
  const WorkStack stack;
  const Handover* handover = nullptr;
  bool has_memory = false;
  if (stack.valid()) {
    handover = run_resumable(self.resume_argument, stack.range().end, [&] {
      has_memory = reserve_working_memory();
      if (!has_memory) return;
      Pause pause{self, habits, {stack.range(), run_state_memory()}};
      outcome = work(pause);
    });
  }
  if (!has_memory) {
    set_last_error(
        "there is no memory to spare for a checkpoint; raise the memory limit (ulimit -v)");
  }
  if (handover != nullptr) {
    resume_process(*handover, self, habits);
    outcome = Outcome::kResumed;
  } else {
    stack.unmap();
  }
  release_arena();
  release_other_threads(self);
  run_after_hooks(hooks, api_result(outcome), hook_mask);
  return outcome;
}

int64_t patience_for_attempt(unsigned attempt) {
  return 50 * kMillisecond << std::min(attempt, 4U);
}

}  // namespace cr
