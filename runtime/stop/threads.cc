#include "runtime/stop/threads.h"

#include <algorithm>

#include "ckpt/proc/stat.h"
#include "ckpt/protocol/request.h"
#include "ckpt/sys/file.h"
#include "runtime/core/helper_thread.h"
#include "runtime/core/job.h"
#include "runtime/core/run_state.h"
#include "runtime/core/x86_64/signal_frame.h"
#include "runtime/stop/job_control.h"
#include "runtime/wrappers/kernel_state/write_only_state.h"

namespace cr {
namespace {

enum Command : uint32_t { kWait, kRunTask, kLeave };

constexpr int64_t kRecountInterval = kMillisecond;

// The head of the list of stopped threads while more may join it, and otherwise null.
CR_CLEARED_IN_CHILD std::atomic<StoppedThread*> stopped_threads = nullptr;
// How many of the threads that were asked to stop have yet to react.
FutexWord answers_due = 0;
const ThreadTask* current_task = nullptr;
FutexWord tasks_running = 0;
CR_THREAD_LOCAL int handler_depth = 0;

void answer() {
  if (--answers_due == 0) futex_wake_all(answers_due);
}

bool join_stopped_threads(StoppedThread& self) {
  self.next = stopped_threads;
  while (self.next != nullptr && !stopped_threads.compare_exchange_weak(self.next, &self)) {
  }
  return self.next != nullptr;
}

void run_tasks_until_released(StoppedThread& self) {
  for (uint32_t command = kWait; (command = self.command.exchange(kWait)) != kLeave;) {
    if (command == kWait) {
      futex_wait(self.command, kWait);
      continue;
    }
    (*current_task)(self);
    if (--tasks_running == 0) futex_wake_all(tasks_running);
  }
}

// Once told to leave, the thread may reuse its stack before it is woken. That is harmless: futex
// waiters must expect spurious wake-ups.
void command_thread(StoppedThread& thread, Command command) {
  thread.command = command;
  futex_wake_all(thread.command);
}

void await_tasks() {
  for (uint32_t running = 0; (running = tasks_running) != 0;) futex_wait(tasks_running, running);
}

size_t count_threads() {
  const Result<FileStatus> status = status_of("/proc/self/task");
  // The directory has one link for each thread, and two of its own.
  return status.ok() ? status->st_nlink - 2 : 0;
}

// Returns the threads that still run, or nullopt if all have stopped. An empty list means that the
// listing was unreliable.
Result<std::optional<Vector<int>>> find_running() {
  // The stopped threads are read first. A thread that had stopped before the listing began cannot
  // have created one that the listing misses.
  Vector<int> stopped{own_tid()};
  for (StoppedThread* thread = stopped_threads; thread != nullptr; thread = thread->next)
    stopped.push_back(thread->tid);
  std::sort(stopped.begin(), stopped.end());
  CR_ASSIGN(Vector<int> running, list_numbered("/proc/self/task"));
  // The listing skips entries when threads exit during it.
  const bool complete = running.size() == count_threads();
  std::erase_if(running, [&](int tid) {
    if (std::binary_search(stopped.begin(), stopped.end(), tid)) return true;
    return tid == job.pid && read_stat(tid).value_or({}).state == 'Z';
  });
  if (complete && running.empty()) return std::optional<Vector<int>>();
  return std::optional(std::move(running));
}

Error explain_failure_to_stop(const Vector<int>& running) {
  if (running.empty())
    return transient_failure("the job's threads came and went too fast to be stopped");
  const ProcessStat stat = read_stat(job.pid, running[0]).value_or({});
  if (stat.name.starts_with("iou-")) {
    return failure("the job uses an io_uring, whose kernel thread ", running[0], " (",
                   quote(stat.name), ") cannot be saved; have the program use ordinary I/O");
  }
  const Text reason = stat.state == 'D' ? "it is stuck in the kernel, for instance on a file server"
                      : stat.state == 't' ? "a debugger holds it"
                                          : "it blocks signal 33 by a raw system call";
  return transient_failure("cannot stop thread ", running[0], " (", quote(stat.name), "): ", reason,
                           "; try again once it has moved on");
}

// A thread is asked again whenever no request is pending: a thread that was in the vDSO has let the
// signal pass, and glibc's own handler can swallow it. A thread that blocks the signal is not
// asked, or the signal would stay pending after a refusal.
bool needs_asking(int tid) {
  const String status = read_file(cat("/proc/self/task/", tid, "/status")).value_or({});
  const auto lists_control_signal = [&](Text key) {
    return has_signal(parse_unsigned(find_field(status, key).value_or(""), 16).value_or(0),
                      kControlSignal);
  };
  return !lists_control_signal("SigPnd") && !lists_control_signal("SigBlk");
}

bool is_any_runnable(const Vector<int>& running) {
  return running.empty() || std::any_of(running.begin(), running.end(), [](int tid) {
           return read_stat(job.pid, tid).value_or({.state = 'R'}).state == 'R';
         });
}

Status signal_and_await_threads(int64_t timeout) {
  size_t fewest_running = SIZE_MAX;
  for (int64_t deadline = 0;;) {
    CR_ASSIGN(const std::optional<Vector<int>> running, find_running());
    if (!running) return {};
    if (running->size() < fewest_running) {
      fewest_running = running->size();
      deadline = monotonic_now() + timeout;
    } else if (const int64_t late = monotonic_now() - deadline;
               late > kGraceUnderLoad || (late > 0 && !is_any_runnable(*running))) {
      return explain_failure_to_stop(*running);
    }
    answers_due = static_cast<uint32_t>(running->size());
    for (int tid : *running) {
      if (needs_asking(tid)) send_request_to_thread(tid, {RequestKind::kPark});
    }
    if (const uint32_t due = answers_due; due != 0) futex_wait(answers_due, due, kRecountInterval);
  }
}

}  // namespace

StoppedThread::StoppedThread(ucontext_t& signal_frame)
    : frame(signal_frame),
      tid(own_tid()),
      is_nested(handler_depth > 1),
      registrations(capture_thread_registrations()),
      has_unknown_rseq(!find_own_rseq(registrations)),
      clock(note_thread_stopped()),
      settings(capture_thread_settings()),
      memory_policy(read_thread_policy()),
      seccomp_filter(own_seccomp_filter()) {}

InHandler::InHandler() : saved_errno_(errno) { handler_depth++; }

InHandler::~InHandler() {
  handler_depth--;
  errno = saved_errno_;
}

bool park_if_asked(ucontext_t& frame) {
  if (stopped_threads == nullptr) return false;
  // A thread must not stop inside the vDSO. It runs on, and is asked again.
  if (is_in_vdso(interrupted_at(frame))) {
    answer();
    return true;
  }
  StoppedThread self(frame);
  const Handover* resumed = run_resumable(self.resume_argument, 0, [&] {
    if (!join_stopped_threads(self)) return;
    answer();
    run_tasks_until_released(self);
  });
  // After a restart, the thread waits again, so that adopt_new_run() can give it tasks.
  if (resumed != nullptr) run_tasks_until_released(self);
  return true;
}

void await_stopping_thread() {
  const int64_t deadline = monotonic_now() + kGraceUnderLoad;
  while (stopped_threads == nullptr && monotonic_now() < deadline) sleep_for(kRecountInterval);
}

Status stop_other_threads(StoppedThread& self, int64_t timeout) {
  if (count_threads() == 1) return {};
  stopped_threads = &self;
  Status stopped;
  run_in_helper_thread([&] { stopped = signal_and_await_threads(timeout); });
  // The list ends with `self`, which now moves to its head.
  for (StoppedThread* thread = stopped_threads.exchange(nullptr); thread != &self;) {
    StoppedThread* const following = thread->next;
    thread->next = std::exchange(self.next, thread);
    thread = following;
  }
  return stopped;
}

void release_other_threads(StoppedThread& self) {
  hide_repeated_stops();
  for (StoppedThread* thread = std::exchange(self.next, nullptr); thread != nullptr;) {
    command_thread(*std::exchange(thread, thread->next), kLeave);
  }
}

void run_on_thread(StoppedThread& thread, ThreadTask task) {
  current_task = &task;
  tasks_running = 1;
  command_thread(thread, kRunTask);
  await_tasks();
}

void run_on_other_threads(StoppedThread& self, ThreadTask task) {
  current_task = &task;
  for (StoppedThread* thread = self.next; thread != nullptr; thread = thread->next) {
    tasks_running++;
    command_thread(*thread, kRunTask);
  }
  await_tasks();
}

}  // namespace cr
