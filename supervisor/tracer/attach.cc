// Takes over processes that were started without ckpt. They are all stopped before any is changed.
#include <sys/wait.h>

#include "ckpt/proc/stat.h"
#include "ckpt/sys/file.h"
#include "supervisor/tracer/injection.h"
#include "supervisor/tracer/ptrace.h"
#include "supervisor/tracer/tracer.h"

namespace cr {
namespace {

constexpr int kGetRseqConfiguration = 0x420f;  // From Linux 5.13.

struct RseqConfiguration {
  uint64_t address;
  uint32_t size;
  uint32_t signature;
  uint64_t unused;
};

// Returns the status of the thread's next stop, or nothing if the thread has ended. The end is left
// for the keeper to reap.
std::optional<int> await_stop(int tid) {
  siginfo_t stop{};
  if (sys_retry(SYS_waitid, P_PID, tid, &stop, WSTOPPED | __WALL, nullptr) < 0) return std::nullopt;
  return W_STOPCODE(stop.si_status);
}

Error cannot_attach(int pid, Text reason) {
  return failure("cannot attach to process ", pid, " (", quote(read_stat(pid).value_or({}).name),
                 "): ", reason);
}

}  // namespace

// The thread is seized without following its children, which hold_tree() finds by itself.
Status Tracer::hold_thread(int tid) {
  CR_ASSIGN(Tracee* const tracee, seize(tid, Mode::kInHandler));
  if (tracee == nullptr) return {};
  trace(PTRACE_INTERRUPT, tid);
  while (const std::optional<int> status = await_stop(tid)) {
    if (*status >> 16 == PTRACE_EVENT_STOP) {
      set_mode(*tracee, Mode::kHeld);
      if (as_job_control_stop(*status))
        return failure("it is stopped; continue it with kill -CONT");
      if (Registers registers; registers.read(tid) && tracee->call.adopt(tid, registers))
        registers.write(tid);
      return {};
    }
    trace(PTRACE_INTERRUPT, tid);
    trace(PTRACE_CONT, tid, 0, *status >> 16 == 0 ? WSTOPSIG(*status) : 0);
  }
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
  Vector<int> threads = tracees_.threads_of(pid);
  std::erase_if(threads, [&](int tid) { return tracees_.find(tid)->mode != Mode::kHeld; });
  if (threads.empty()) return {};  // It is a zombie.
  const int first = threads[0];
  CR_ASSIGN(const InjectedRuntime runtime, inject_runtime(first));
  CR_ASSIGN(const uint64_t start, write_environment(first, runtime, environment));
  Vector<SystemCall> areas;
  for (const int tid : threads) {
    RseqConfiguration rseq{};
    trace(kGetRseqConfiguration, tid, sizeof rseq, &rseq);
    areas.push_back({0, {syscall_word(rseq.address), rseq.size, rseq.signature}});
    tracees_.find(tid)->runtime = runtime;
  }
  const auto [address, size, signature, d, e, f] = areas[0].arguments;
  run_command(*tracees_.find(first), TracerCommand::kStart,
              {0, {syscall_word(start), address, size, signature}});
  await_command(first);
  if (tracees_.find(first) == nullptr) return failure("ckpt's runtime has not started in it");
  for (size_t i = 1; i < threads.size(); i++)
    run_command(*tracees_.find(threads[i]), TracerCommand::kOldThread, areas[i]);
  return {};
}

// The leader comes last, since its timer may begin a checkpoint at once.
Status Tracer::attach(int leader, std::span<const String> environment) {
  attached_leader_ = leader;
  Vector<int> processes;
  Status status = hold_tree(leader, processes);
  if (status.ok() && tracees_.find(leader) == nullptr)
    status = cannot_attach(leader, "its main thread has ended");
  for (; status.ok() && !processes.empty(); processes.pop_back()) {
    const Status started = start_runtime_in(processes.back(), environment);
    if (!started.ok()) status = cannot_attach(processes.back(), started.error().message);
  }
  if (status.ok()) return {};
  Vector<int> unchanged;
  for (const Tracees::Pointer& tracee : tracees_.all()) {
    if (tracee->mode == Mode::kHeld && !tracee->command) unchanged.push_back(tracee->tid);
  }
  for (const int tid : unchanged) {
    Tracee& tracee = *tracees_.find(tid);
    tracee.is_released = true;
    set_mode(tracee, Mode::kInJob);
    resume(tracee);
  }
  return status;
}

}  // namespace cr
