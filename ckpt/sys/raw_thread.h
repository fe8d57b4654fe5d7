// Threads that are made with a raw clone(), for code that cannot use libc's. They have all signals
// blocked and no thread-local storage of their own.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/base/result.h"
#include "ckpt/sys/futex.h"

namespace cr {

// Whether a new thread shares the caller's descriptor table, or starts with a copy of its own.
enum class DescriptorTable : uint8_t { kShared, kCopied };

class RawThread {
 public:
  RawThread() = default;
  RawThread(const RawThread&) = delete;
  RawThread& operator=(const RawThread&) = delete;
  // Waits until the thread has returned from `entry` and has left the process.
  ~RawThread();

  Status start(int (*entry)(void*), void* argument, uint64_t stack_top, DescriptorTable table);

 private:
  FutexWord running_{0};
  long tid_ = 0;
};

// A RawThread that runs one task at a time for another thread.
class TaskThread {
 public:
  ~TaskThread();

  Status start(DescriptorTable table);

  // `task` must stay valid until await() has returned.
  void post(const FunctionRef<void()>& task);
  void await() const;
  void run(FunctionRef<void()> task);

 private:
  enum State : uint32_t { kIdle, kBusy, kEnding };

  static int serve(void* self);

  FutexWord state_{kIdle};
  const FunctionRef<void()>* task_ = nullptr;
  Vector<std::max_align_t> stack_;  // In the arena, which an image leaves out.
  RawThread thread_;
};

}  // namespace cr
