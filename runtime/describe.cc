#include "runtime/describe.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstring>

#include "ckpt/state/address_space.h"
#include "ckpt/state/files/path_names.h"
#include "ckpt/sys/arena.h"
#include "ckpt/sys/task.h"
#include "runtime/agenda.h"
#include "runtime/files/attachment.h"
#include "runtime/job.h"
#include "runtime/run_state.h"
#include "runtime/scratch.h"
#include "runtime/triggers.h"
#include "runtime/wrappers/cpu_time.h"
#include "runtime/wrappers/mutex_kinds.h"
#include "runtime/wrappers/timer_deadlines.h"
#include "runtime/wrappers/write_only_state.h"
#include "runtime/x86_64/context.h"

namespace cr {
namespace {

constexpr size_t kBorrowedStackSize = 64 * kKiB;

// A trigger from outside is meant for this run, and would evict the next one at once. So would one
// of the job's own whose sender has exited, since the next run could not tell whose it is.
Vector<PendingSignal> keep_the_jobs_own(const Vector<PendingSignal>& signals) {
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
      TakenSignals taken(TakenSignals::Queue::kThread);
      status = taken.take();
      signals = taken.signals();
    });
  });
  CR_TRY(status);
  return signals;
}

Status describe_threads(StoppedThread& self, const Inheritance& inherited, Process& process) {
  TakenSignals own(TakenSignals::Queue::kThread);
  TakenSignals shared(TakenSignals::Queue::kProcess);
  CR_TRY(own.take());
  CR_TRY(shared.take());
  process.pending = keep_the_jobs_own(shared.signals());
  for (StoppedThread* stopped = &self; stopped != nullptr; stopped = stopped->next) {
    reread_thread_clock(stopped->clock, stopped->tid, stopped->anchors.thread_pointer);
    Thread thread{.tid = stopped->tid,
                  .frame = address_of(&stopped->frame),
                  .resume_argument = stopped->resume_argument,
                  .anchors = stopped->anchors,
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
    thread.pending = keep_the_jobs_own(thread.pending);
    process.threads.push_back(std::move(thread));
  }
  std::sort(process.threads.begin(), process.threads.end(), [&](const Thread& a, const Thread& b) {
    return std::pair(a.tid != process.pid, a.tid) < std::pair(b.tid != process.pid, b.tid);
  });
  return {};
}

// The converted registers of the last restart have served once every thread has returned through
// its frame.
Status drop_vector_states(RunState& state, Pause& pause) {
  if (state.vector_states.empty()) return {};
  for (const StoppedThread* thread = &pause.self; thread != nullptr; thread = thread->next) {
    if (thread->is_nested) return {};
  }
  const Range unused = std::exchange(state.vector_states, {});
  std::erase(pause.working_memory, run_state_memory());
  CR_TRY(adopt_run_state(state));
  pause.working_memory.push_back(run_state_memory());
  sys(SYS_munmap, unused.start, unused.size());
  return {};
}

Result<Vector<Mapping>> describe_memory(const Pause& pause, const Vector<Mapping>& stand_ins,
                                        int memory) {
  // The arena is asked after the kernel, since reading the list makes it grow.
  const auto take_notes = [&] {
    AddressSpaceNotes notes{.not_the_jobs = arena_ranges(),
                            .scratch = {scratch_ranges().begin(), scratch_ranges().end()},
                            .stand_ins = stand_ins,
                            .journal = journal_memory()};
    notes.not_the_jobs.insert(notes.not_the_jobs.end(), pause.working_memory.begin(),
                              pause.working_memory.end());
    normalize(notes.not_the_jobs);
    return notes;
  };
  if (pause.skim != nullptr) {
    if (std::optional<Vector<Mapping>> skimmed = pause.skim->take(take_notes, memory))
      return std::move(*skimmed);
  }
  CR_ASSIGN(const String text, read_maps("/proc/thread-self/smaps"));
  CR_ASSIGN(const Vector<MapsEntry> entries, parse_maps(text));
  return describe_mappings(entries, take_notes(), memory);
}

// Each thread that has the flag sets it again itself.
bool all_forgo_privileges(const StoppedThread& self) {
  for (const StoppedThread* thread = &self; thread != nullptr; thread = thread->next) {
    if (!thread->habits.no_new_privileges) return false;
  }
  return true;
}

void note_losses(Process& process) {
  process.losses = list_noted_losses();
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

Result<Process> describe_process(Pause& pause, const Inheritance& inherited, int memory) {
  CR_ASSIGN(RunState state, load_run_state());
  CR_TRY(drop_vector_states(state, pause));
  Process process{.pid = job.pid};
  CR_ASSIGN(process.program, state.program.empty() ? find_program() : state.program);
  // Signals come before timers, since taking a timer's signal sets it going again.
  CR_TRY(describe_threads(pause.self, inherited, process));
  CR_ASSIGN(process.timers, capture_timers(agenda_timer()));
  process.actions = capture_signal_actions();
  CR_ASSIGN(process.attributes, capture_attributes(inherited));
  process.attributes.has_mutexes_that_need_ids = has_mutexes_that_need_ids();
  process.attributes.no_new_privileges = all_forgo_privileges(pause.self);
  note_losses(process);
  CR_ASSIGN(process.bounds, capture_memory_bounds());
  process.system_v = capture_system_v_use();
  pause.habits = note_process_habits();
  process.cpu_time = note_process_stopped();
  process.resume_entry = address_of(cr_resume_entry);
  CR_ASSIGN(process.mappings, describe_memory(pause, state.stand_ins, memory));
  return process;
}

}  // namespace cr
