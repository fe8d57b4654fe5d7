#include "ckpt/sys/raw_thread.h"

#include "ckpt/sys/signals.h"
#include "ckpt/sys/task.h"

namespace cr {

Status RawThread::start(int (*entry)(void*), void* argument, uint64_t stack_top,
                        DescriptorTable table) {
  constexpr unsigned long kFlags = CLONE_VM | CLONE_FS | CLONE_SIGHAND | CLONE_THREAD |
                                   CLONE_SYSVSEM | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
  const SignalsBlocked inherited_by_the_thread;
  tid_ = cr_clone(kFlags | (table == DescriptorTable::kShared ? CLONE_FILES : 0), stack_top, entry,
                  argument, &running_);
  return check(tid_, "cannot start a thread (see ulimit -u)");
}

RawThread::~RawThread() {
  if (tid_ <= 0) return;
  while (const uint32_t tid = running_.load()) futex_wait(running_, tid);
  // The kernel clears the tid word early in the thread's exit. The process still counts as
  // multithreaded then, so unshare() would fail. So wait until the thread's id is gone too.
  while (sys(SYS_tgkill, own_pid(), tid_, 0) == 0) sleep_for(10 * kMicrosecond);
  // The thread loses its id and leaves the thread group in one critical section of the kernel's
  // signal lock. rt_sigpending takes that lock, and so returns only when both have happened.
  SignalSet pending = 0;
  sys(SYS_rt_sigpending, &pending, sizeof pending);
}

TaskThread::~TaskThread() {
  state_ = kEnding;
  futex_wake_all(state_);
}

Status TaskThread::start(DescriptorTable table) {
  constexpr size_t kStackSize = 64 * kKiB;
  stack_.reserve(kStackSize / sizeof stack_[0]);  // Unlike resize(), this touches no page.
  return thread_.start(serve, this, address_of(stack_.data()) + kStackSize, table);
}

int TaskThread::serve(void* self) {
  TaskThread& thread = *static_cast<TaskThread*>(self);
  for (uint32_t state = kIdle; (state = thread.state_) != kEnding;) {
    if (state == kIdle) {
      futex_wait(thread.state_, kIdle);
      continue;
    }
    (*thread.task_)();
    thread.state_ = kIdle;
    futex_wake_all(thread.state_);
  }
  return 0;
}

void TaskThread::post(const FunctionRef<void()>& task) {
  task_ = &task;
  state_ = kBusy;
  futex_wake_all(state_);
}

void TaskThread::await() const {
  while (state_ == kBusy) futex_wait(state_, kBusy);
}

void TaskThread::run(FunctionRef<void()> task) {
  post(task);
  await();
}

}  // namespace cr
