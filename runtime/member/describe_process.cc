#include "runtime/member/describe_process.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstring>

#include "ckpt/state/memory/address_space.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/arena.h"
#include "ckpt/sys/task.h"
#include "runtime/core/job.h"
#include "runtime/core/run_state.h"
#include "runtime/core/x86_64/signal_frame.h"
#include "runtime/files/journal_mapping.h"
#include "runtime/member/excluded_memory.h"
#include "runtime/requests/requests.h"
#include "runtime/signals/triggers.h"
#include "runtime/wrappers/clocks/cpu_time.h"
#include "runtime/wrappers/clocks/timer_deadlines.h"
#include "runtime/wrappers/ids/mutex_kinds.h"
#include "runtime/wrappers/ids/thread_ids.h"
#include "runtime/wrappers/kernel_state/write_only_state.h"

namespace cr {
namespace {

constexpr size_t kBorrowedStackSize = 64 * kKiB;

// Leaves out the pending triggers from outside. They are meant for this run, and would evict the
// next run at once. The job's own trigger signals are kept, but with this process as their sender.
// If their real sender has exited, the next run would otherwise take them to be from outside.
Vector<PendingSignal> without_outside_triggers(const Vector<PendingSignal>& signals) {
  Vector<PendingSignal> kept;
  for (const PendingSignal& pending : signals) {
    siginfo_t info = restored_info(pending, job.pid);
    if (is_trigger_from_outside(info)) continue;
    if (has_signal(job.membership.triggers(), pending.signal) && has_sender(info))
      info.si_pid = job.pid;
    std::memcpy(kept.emplace_back(pending).info.data(), &info, sizeof info);
  }
  return kept;
}

Result<Vector<PendingSignal>> pending_signals_of(StoppedThread& other) {
  CR_ASSIGN(const SignalSet pending, pending_for_thread(other.tid));
  Vector<PendingSignal> signals;
  if ((pending & ~signal_bit(kControlSignal)) == 0) return signals;
  const Bytes stack(kBorrowedStackSize);
  Status status;
  run_on_thread(other, [&](StoppedThread& /*thread*/) {
    call_on_stack({address_of(stack.data()), address_of(stack.data()) + stack.size()}, [&] {
      DequeuedSignals taken(DequeuedSignals::Queue::kThread);
      status = taken.take();
      signals = taken.signals();
    });
  });
  CR_TRY(status);
  return signals;
}

Status describe_threads(StoppedThread& self, const Inheritance& inherited, Process& process) {
  DequeuedSignals own(DequeuedSignals::Queue::kThread);
  DequeuedSignals shared(DequeuedSignals::Queue::kProcess);
  CR_TRY(own.take());
  CR_TRY(shared.take());
  process.pending = without_outside_triggers(shared.signals());
  for (StoppedThread* stopped = &self; stopped != nullptr; stopped = stopped->next) {
    reread_thread_clock(stopped->clock, stopped->tid, stopped->registrations.thread_pointer);
    Thread thread{.tid = stopped->tid,
                  .frame = address_of(&stopped->frame),
                  .resume_argument = stopped->resume_argument,
                  .registrations = stopped->registrations,
                  .cpu_time = stopped->clock.cpu_time};
    CR_TRY(capture_scheduling(thread, inherited));
    if (stopped->has_unknown_rseq) {
      return failure("cannot save thread ", thread.tid, " (", quote(thread.name),
                     "): it has registered an rseq area without libc's syscall(); turn off the "
                     "library's use of rseq");
    }
    thread.memory_policy = to_memory_policy(stopped->memory_policy);
    thread.has_memory_policy = thread.memory_policy != inherited.memory_policy;
    thread.seccomp_filters = count_filters(stopped->seccomp_filter);
    CR_ASSIGN(thread.pending, stopped == &self ? own.signals() : pending_signals_of(*stopped));
    thread.pending = without_outside_triggers(thread.pending);
    process.threads.push_back(std::move(thread));
  }
  std::sort(process.threads.begin(), process.threads.end(), [&](const Thread& a, const Thread& b) {
    return std::pair(a.tid != process.pid, a.tid) < std::pair(b.tid != process.pid, b.tid);
  });
  return {};
}

// A restart on another CPU gives threads converted copies of their vector registers. That memory is
// no longer needed once every thread has returned through its signal frame.
Status drop_vector_states(RunState& state, PausedProcess& paused) {
  if (state.vector_states.empty()) return {};
  for (const StoppedThread* thread = &paused.self; thread != nullptr; thread = thread->next) {
    if (thread->is_nested) return {};
  }
  const Range unused = std::exchange(state.vector_states, {});
  std::erase(paused.working_memory, run_state_memory());
  CR_TRY(adopt_run_state(state));
  paused.working_memory.push_back(run_state_memory());
  sys(SYS_munmap, unused.start, unused.size());
  return {};
}

Result<Vector<Mapping>> describe_memory(const PausedProcess& paused, DeferredFlags* deferred_flags,
                                        const Vector<Mapping>& copied_mappings, int memory) {
  // The arena's ranges are read after the kernel's list of mappings, since reading that list makes
  // the arena grow.
  const auto take_notes = [&] {
    AddressSpaceNotes notes{.runtime_memory = arena_ranges(),
                            .scratch = {excluded_ranges().begin(), excluded_ranges().end()},
                            .copied_mappings = copied_mappings,
                            .journal = journal_memory()};
    notes.runtime_memory.insert(notes.runtime_memory.end(), paused.working_memory.begin(),
                                paused.working_memory.end());
    normalize(notes.runtime_memory);
    return notes;
  };
  if (deferred_flags != nullptr) {
    if (std::optional<Vector<Mapping>> listed =
            deferred_flags->list_without_flags(take_notes, memory))
      return std::move(*listed);
  }
  CR_ASSIGN(const String text, read_maps("/proc/thread-self/smaps"));
  return describe_mappings(text, take_notes(), memory);
}

// If only some threads have the flag, each of them sets it again from its ThreadSettings.
bool all_have_no_new_privileges(const StoppedThread& self) {
  for (const StoppedThread* thread = &self; thread != nullptr; thread = thread->next) {
    if (!thread->settings.no_new_privileges) return false;
  }
  return true;
}

// Under a keeper, SIGKILL is the signal that ckpt itself sets for the leader.
bool has_own_parent_death_signal(const StoppedThread& self) {
  for (const StoppedThread* thread = &self; thread != nullptr; thread = thread->next) {
    const int signal = thread->settings.parent_death_signal;
    if (signal != 0 && (signal != SIGKILL || job.membership.keeper == 0)) return true;
  }
  return false;
}

void note_losses(const StoppedThread& self, Process& process) {
  process.losses = list_noted_losses();
  if (job.is_leader() && has_own_parent_death_signal(self))
    process.losses.emplace_back("its parent-death signal, since its parent is no part of the job");
  keep_timer_deadlines(process);
  const auto limits_cpu_time = [](const Limit& limit) {
    return limit.resource == RLIMIT_CPU && limit.soft != RLIM_INFINITY;
  };
  if (std::ranges::any_of(process.attributes.limits, limits_cpu_time))
    process.losses.emplace_back("the CPU time that had counted toward its own ulimit -t");
}

Result<String> find_program() {
  CR_ASSIGN(String path, read_link("/proc/thread-self/exe"));
  const size_t unmarked = without_deleted_mark(path).size();
  if (unmarked != path.size() && !status_of(path).ok()) path.resize(unmarked);
  return path;
}

}  // namespace

Result<Process> describe_process(PausedProcess& paused, DeferredFlags* deferred_flags,
                                 const Inheritance& inherited, int memory) {
  CR_ASSIGN(RunState state, load_run_state());
  CR_TRY(drop_vector_states(state, paused));
  Process process{.pid = job.pid, .is_traced = job.is_injected};
  CR_ASSIGN(process.program, state.program.empty() ? find_program() : state.program);
  // Signals come before timers, since taking a timer's signal sets it going again.
  CR_TRY(describe_threads(paused.self, inherited, process));
  for (Thread& thread : process.threads) CR_TRY(check_thread_layout(thread.registrations));
  CR_ASSIGN(process.timers, capture_timers(request_timer()));
  process.actions = capture_signal_actions();
  CR_ASSIGN(process.attributes,
            capture_attributes(inherited, paused.spare_descriptors->jobs_soft_limit()));
  process.attributes.has_mutexes_that_need_ids = has_mutexes_that_need_ids();
  process.attributes.no_new_privileges = all_have_no_new_privileges(paused.self);
  note_losses(paused.self, process);
  CR_ASSIGN(process.bounds, capture_memory_bounds());
  process.system_v = capture_system_v_use();
  paused.settings = capture_process_settings();
  process.cpu_time = note_process_stopped();
  process.user_time = usage_at_stop().user;
  process.system_time = usage_at_stop().system;
  process.resume_entry = address_of(cr_resume_entry);
  CR_ASSIGN(process.mappings,
            describe_memory(paused, deferred_flags, state.copied_mappings, memory));
  return process;
}

}  // namespace cr
