// Takes over processes that were started without ckpt. They are all stopped before any is changed.
#include <sys/wait.h>

#include "ckpt/proc/stat.h"
#include "ckpt/protocol/membership.h"
#include "ckpt/state/files/common/epoch_start.h"
#include "ckpt/sys/file.h"
#include "supervisor/tracer/injection.h"
#include "supervisor/tracer/ptrace.h"
#include "supervisor/tracer/rseq.h"
#include "supervisor/tracer/tracer.h"

namespace cr {
namespace {

// Returns the status of the thread's next stop, or nothing if the thread has ended. The end is left
// for the keeper to reap.
std::optional<int> await_stop(int tid) {
  siginfo_t stop{};
  if (sys_retry(SYS_waitid, P_PID, tid, &stop, WSTOPPED | __WALL, nullptr) < 0) return std::nullopt;
  return W_STOPCODE(stop.si_status);
}

// What the runtime would have found in the environment, had ckpt started the job.
Vector<String> environment_for_attached(const JobContext& context, int leader) {
  const MembershipEntry membership = format_membership({.leader = leader,
                                                        .supervisor = context.supervisor,
                                                        .evict_on = context.settings.evict_on,
                                                        .save_on = context.settings.save_on,
                                                        .io_uring = context.settings.io_uring});
  Vector<String> entries = {membership.data()};
  if (!context.journal.empty()) entries.push_back(cat(kJournalVariable, '=', context.journal));
  return entries;
}

Error cannot_attach(int pid, Text reason) {
  return failure("cannot attach to process ", pid, " (", quote(read_stat(pid).value_or({}).name),
                 "): ", reason);
}

}  // namespace

Status Tracer::hold_thread(int tid) {
  CR_ASSIGN(Tracee* const tracee, seize(tid, Mode::kAttaching));
  if (tracee == nullptr) return {};
  trace(PTRACE_INTERRUPT, tid);
  while (const std::optional<int> status = await_stop(tid)) {
    if (*status >> 16 == PTRACE_EVENT_STOP) {
      if (as_job_control_stop(*status))
        return failure("it is stopped; continue it with kill -CONT");
      return {};
    }
    trace(PTRACE_INTERRUPT, tid);
    trace(PTRACE_CONT, tid, 0, *status >> 16 == 0 ? WSTOPSIG(*status) : 0);
  }
  tracees_.remove(tid);
  return {};
}

// A parent is stopped before its children are listed, so that it makes no more of them.
Status Tracer::hold_tree(int pid, Vector<int>& processes) {
  for (Vector<int> seen;;) {
    Vector<int> threads = list_numbered(cat("/proc/", pid, "/task")).value_or({});
    if (threads == seen) break;
    for (const int tid : threads) {
      if (tracees_.find(tid) != nullptr) continue;
      if (const Status held = hold_thread(tid); !held.ok())
        return cannot_attach(pid, held.error().message);
    }
    seen = std::move(threads);
  }
  processes.push_back(pid);
  for (const int child : list_children(pid).value_or({})) CR_TRY(hold_tree(child, processes));
  return {};
}

Status Tracer::adopt_held_threads() {
  Status status;
  for (const Tracees::Pointer& tracee : tracees_.all()) {
    Registers registers;
    if (!registers.read(tracee->tid)) {
      status = cannot_attach(tracee->pid, "it has just ended or started a program; try again");
      continue;
    }
    has_unknown_wait_ |= registers.is_at_call() && registers.call().number == SYS_restart_syscall;
    tracee->call.adopt(tracee->tid, registers);
    abort_rseq_section(tracee->tid, registers);
    registers.write(tracee->tid);
  }
  return status;
}

void Tracer::await_command(int tid) {
  for (;;) {
    const Tracee* const tracee = tracees_.find(tid);
    const std::optional<int> status =
        tracee != nullptr && tracee->mode == Mode::kInCommand ? await_stop(tid) : std::nullopt;
    if (!status) return;
    ignore(handle_stop(tid, *status, [](const Tracee&, const siginfo_t&) { return false; }));
  }
}

Status Tracer::start_runtime_in(int pid, std::span<const String> environment) {
  const Vector<int> threads = tracees_.threads_of(pid);
  if (threads.empty()) return {};  // It is a zombie.
  CR_ASSIGN(const InjectedRuntime runtime, inject_runtime(threads[0]));
  CR_ASSIGN(const uint64_t start, write_environment(threads[0], runtime, environment));
  for (const int tid : threads) {
    const RseqConfiguration rseq = rseq_of(tid);
    Tracee& thread = *tracees_.find(tid);
    thread.runtime = runtime;
    run_command(thread, tid == threads[0] ? TracerCommand::kStart : TracerCommand::kOldThread,
                {0, {syscall_word(start), syscall_word(rseq.address), rseq.size, rseq.signature}});
    if (tid != threads[0]) continue;
    await_command(tid);
    const Tracee* const started = tracees_.find(tid);
    if (started == nullptr || started->must_leave)
      return failure("ckpt's runtime has not started in it");
  }
  return {};
}

// The leader comes last, since its timer may begin a checkpoint at once.
Status Tracer::attach(int leader, const JobContext& context) {
  const Vector<String> environment = environment_for_attached(context, leader);
  is_attached_ = true;
  Vector<int> processes;
  // No call here has a timeout of its own. A thread may never stop, and an exec can keep ptrace
  // waiting for threads that only this process can reap.
  set_action(SIGALRM, {});
  change_signal_mask(SIG_UNBLOCK, signal_bit(SIGALRM));
  sys(SYS_alarm, kAttachTimeout);
  Status status = hold_tree(leader, processes);
  sys(SYS_alarm, 0);
  change_signal_mask(SIG_BLOCK, signal_bit(SIGALRM));
  if (Status adopted = adopt_held_threads(); status.ok()) status = std::move(adopted);
  if (status.ok() && tracees_.find(leader) == nullptr)
    status = cannot_attach(leader, "its main thread has ended");
  for (; status.ok() && !processes.empty(); processes.pop_back()) {
    const Status started = start_runtime_in(processes.back(), environment);
    if (!started.ok()) status = cannot_attach(processes.back(), started.error().message);
  }
  if (status.ok()) return {};
  Vector<int> unchanged;
  for (const Tracees::Pointer& tracee : tracees_.all()) {
    if (tracee->mode == Mode::kAttaching) unchanged.push_back(tracee->tid);
  }
  for (const int tid : unchanged) {
    Tracee& tracee = *tracees_.find(tid);
    tracee.must_leave = true;
    set_mode(tracee, Mode::kInJob);
    resume(tracee);
  }
  return status;
}

}  // namespace cr
