#include "runtime/stop/pause.h"

#include <ckpt.h>
#include <sys/mman.h>

#include "ckpt/job/terminal.h"
#include "ckpt/proc/processes.h"
#include "ckpt/sys/arena.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/pages.h"
#include "ckpt/sys/process_local.h"
#include "ckpt/sys/task.h"
#include "runtime/core/checkpoint_lock.h"
#include "runtime/core/job.h"
#include "runtime/core/last_error.h"
#include "runtime/core/run_state.h"
#include "runtime/core/tracer_link.h"
#include "runtime/core/x86_64/signal_frame.h"
#include "runtime/files/inode_aliases.h"
#include "runtime/files/journal_mapping.h"
#include "runtime/requests/requests.h"
#include "runtime/requests/user_hooks.h"
#include "runtime/signals/triggers.h"
#include "runtime/stop/working_memory.h"
#include "runtime/wrappers/kernel_state/affinity.h"

namespace cr {
namespace {

constexpr size_t kWorkStackSize = 256 * kKiB;

CR_OFTEN_WRITTEN uint64_t last_stack_address = 0;

// The stack on which a checkpoint's work runs. It needs no allocator, since there may be no memory
// at all.
class WorkStack {
 public:
  WorkStack() : start_(map_at_last_address(last_stack_address, kWorkStackSize)) {}

  bool valid() const { return start_ >= 0; }
  Range range() const { return {static_cast<uint64_t>(start_), start_ + kWorkStackSize}; }
  // This is not a destructor, because after a restart the stack is gone and its addresses may
  // belong to another mapping.
  void unmap() const {
    if (valid()) sys(SYS_munmap, start_, kWorkStackSize);
  }

 private:
  long start_;
};

// The process that is paused, and the job's leader if that is another process. Helpers share or
// copy this memory, and have other ids.
int paused_pid = 0;
int other_leader = 0;

// If ckpt ended only this process, the rest of the job would take that for the program's own
// failure and go on without it. The keeper ends a whole job whose leader was killed.
void end_rest_of_job() {
  if (own_pid() != paused_pid) return;
  // A keeper that is the init of a pid namespace may have adopted orphans.
  if (other_leader == 0 && !has_children() && sys(SYS_getppid) != 1) return;
  log_problem("",
              "the job would be wrong without this process, so all of it ends. Its last image, "
              "if any, is intact; run the same command to go on from there");
  sys(SYS_kill, other_leader != 0 ? other_leader : paused_pid, SIGKILL);
}

// Reinstalls the threads' seccomp filters. Filters that all threads shared are installed as shared
// again, because SECCOMP_FILTER_FLAG_TSYNC would otherwise fail when the job adds a filter later.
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

Status adopt_new_run(const Handover& handover, StoppedThread& self,
                     const ProcessSettings& settings) {
  const int saved_pid = std::exchange(job.pid, own_pid());
  CR_ASSIGN(const RunState state, decode<RunState>({pointer_to(handover.record), handover.size}));
  CR_TRY(adopt_run_state(state));
  if (forced("child-cannot-resume") && !job.is_leader()) return failure("a child cannot resume");
  if (job.is_injected) CR_TRY(resume_tracing());
  resume_journal(state.context);
  alias_changed_inodes();
  set_cpu_moves(state.context.inherited.moved_cpus);
  restore_process_settings(settings);
  note_process_resumed(state.monotonic_step);
  set_earlier_child_usage(state.child_usage);
  const auto resume_thread = [](StoppedThread& thread) {
    note_thread_resumed(thread.clock);
    restore_thread_settings(thread.settings, job.is_leader());
    send_missed_parent_death_signal(thread.settings.parent_death_signal);
    prepare_for_frame(thread.frame);
  };
  resume_thread(self);
  // Once every thread has run this, none is left in the loader, which can be unmapped.
  run_on_other_threads(self, resume_thread);
  sys(SYS_munmap, state.loader.start, state.loader.size());
  apply_terminal_changes(state.context, saved_pid, job.is_leader());
  install_triggers();
  forget_requests();
  if (job.is_leader()) schedule_checkpoints(state.context);
  return restore_seccomp_filters(self);
}

// The image holds the runtime as it was in the middle of a checkpoint, with pointers into memory
// that the image left out. Those pointers are dropped first.
void resume_process(const Handover& handover, StoppedThread& self,
                    const ProcessSettings& settings) {
  paused_pid = own_pid();
  forget_arena();
  forget_run_state();
  checkpoint_lock_holder = own_tid();
  set_log_descriptor(2);
  const WorkStack stack;
  if (!stack.valid()) die("the resumed job has no memory to spare; raise ulimit -v");
  call_on_stack(stack.range(), [&] {
    if (const Status taken = adopt_new_run(handover, self, settings); !taken.ok())
      exit_with(taken.error());
  });
  stack.unmap();
}

int api_result(Outcome outcome) {
  if (outcome == Outcome::kResumed) return CKPT_RESUMED;
  return outcome == Outcome::kSaved ? CKPT_SAVED : CKPT_FAILED;
}

}  // namespace

Outcome pause_process(ucontext_t& frame, bool called, FunctionRef<Outcome(PausedProcess&)> work) {
  const SignalSet hook_mask = called ? interrupted_mask(frame) : kAllSignals;
  const size_t hooks = run_before_hooks(hook_mask);
  paused_pid = job.pid;
  other_leader = job.is_leader() ? 0 : job.membership.leader;
  set_fatal_error_hook(end_rest_of_job);
  note_parent_at_checkpoint();
  report_replaced_handlers();
  ProcessSettings settings;
  StoppedThread self(frame);
  Outcome outcome = Outcome::kFailed;
  const WorkStack stack;
  const Handover* handover = nullptr;
  bool has_memory = false;
  if (stack.valid()) {
    // Like setjmp(), this returns a second time in a restarted process, and only then is the result
    // not null.
    handover = run_resumable(self.resume_argument, stack.range().end, [&] {
      has_memory = reserve_working_memory();
      if (!has_memory) return;
      PausedProcess paused{self, settings, {stack.range(), run_state_memory()}};
      outcome = work(paused);
    });
  }
  if (!has_memory) {
    set_last_error(
        "there is no memory to spare for a checkpoint; raise the memory limit (ulimit -v)");
  }
  if (handover != nullptr) {
    resume_process(*handover, self, settings);
    outcome = Outcome::kResumed;
  } else {
    stack.unmap();
  }
  set_fatal_error_hook(nullptr);
  release_arena();
  release_other_threads(self);
  run_after_hooks(hooks, api_result(outcome), hook_mask);
  return outcome;
}

}  // namespace cr
