#include "runtime/wrappers/ids/thread_creation.h"

#include <aio.h>
#include <mqueue.h>
#include <netdb.h>
#include <threads.h>

#include "runtime/core/job_log.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/signals/control_signal.h"
#include "runtime/wrappers/files/contents.h"
#include "runtime/wrappers/ids/thread_ids.h"
#include "runtime/wrappers/kernel_state/affinity.h"
#include "runtime/wrappers/kernel_state/seccomp.h"

namespace cr {
namespace {

// Passes a new thread its function and argument. A fixed pool lets the creator avoid both malloc
// and waiting for the thread to start.
struct ThreadStart {
  std::atomic<bool> taken;
  void (*body)();
  void* argument;
  const SeccompFilter* filter;
  bool unblocks_control_signal;
};
ThreadStart starts[128];

ThreadStart& take_start() {
  for (;;) {
    for (ThreadStart& start : starts) {
      if (!start.taken && !start.taken.exchange(true)) return start;
    }
    sys(SYS_sched_yield);
  }
}

template <class Result>
Result begin_thread(void* place) {
  ThreadStart& start = *static_cast<ThreadStart*>(place);
  const auto body = reinterpret_cast<Result (*)(void*)>(start.body);
  void* argument = start.argument;
  inherit_seccomp_filter(start.filter);
  const bool unblocks = start.unblocks_control_signal;
  start.taken = false;
  if (ids_have_changed) avoid_cached_ids();
  if (unblocks) change_signal_mask(SIG_UNBLOCK, signal_bit(kControlSignal));
  return body(argument);
}

template <class Result>
Result reclaim_control_signal_after(Result result) {
  if (job.active) claim_control_signal();
  return result;
}

// `create` returns 0 if it has made the thread. With `holds_checkpoints`, neither thread takes part
// in a checkpoint meanwhile.
template <class Result, class Create>
int create_with(Create create, Result (*body)(void*), void* argument,
                bool holds_checkpoints = false) {
  const SeccompFilter* filter = own_seccomp_filter();
  if (!ids_have_changed && filter == nullptr && !holds_checkpoints)
    return reclaim_control_signal_after(create(body, argument));
  ThreadStart& start = take_start();
  start.body = reinterpret_cast<void (*)()>(body);
  start.argument = argument;
  start.filter = filter;
  const SignalSet control = signal_bit(kControlSignal);
  const bool blocks = holds_checkpoints && (change_signal_mask(SIG_BLOCK, control) & control) == 0;
  start.unblocks_control_signal = blocks;
  const int error = create(begin_thread<Result>, &start);
  if (blocks) change_signal_mask(SIG_UNBLOCK, control);
  if (error != 0) start.taken = false;
  return reclaim_control_signal_after(error);
}

}  // namespace

int create_thread(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                  void* argument) {
  const auto next = CR_NEXT(pthread_create, kInPthread);
  // glibc applies the attributes to the new thread by its id, which a restart in between would
  // change. Since version 2.32 it blocks all signals meanwhile.
  const bool holds_checkpoints = attributes != nullptr && glibc_minor_version() < 32;
  return with_current_cpus(attributes, [&](const pthread_attr_t* present) {
    return create_with([&](auto entry, void* data) { return next(thread, present, entry, data); },
                       body, argument, holds_checkpoints);
  });
}

void reset_thread_creation_after_fork() {
  for (ThreadStart& start : starts) {
    if (start.taken) start.taken = false;
  }
}

}  // namespace cr

using namespace cr;

CR_WRAPPER int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*body)(void*), void* argument) {
  return create_thread(thread, attributes, body, argument);
}

CR_WRAPPER int thrd_create(thrd_t* thread, thrd_start_t body, void* argument) {
  static_assert(thrd_success == 0);
  const auto next = CR_NEXT(thrd_create, kInPthread);
  return create_with([&](auto entry, void* data) { return next(thread, entry, data); }, body,
                     argument);
}

CR_WRAPPER int mq_notify(mqd_t queue, const sigevent* event) {
  // Linux cancels the request when any thread closes a copy of the descriptor, as ckpt's helpers
  // do.
  static std::atomic<bool> has_warned = false;
  if (event != nullptr && job.active && !has_warned.exchange(true))
    warn_from_wrapper(SupervisorQuery::Kind::kWatchesMessageQueue);
  return reclaim_control_signal_after(CR_NEXT(mq_notify, kInRealtime)(queue, event));
}

CR_WRAPPER int getaddrinfo_a(int mode, gaicb* requests[], int count, sigevent* event) {
  return reclaim_control_signal_after(
      CR_NEXT(getaddrinfo_a, kInAsyncLookup)(mode, requests, count, event));
}

CR_WRAPPER int aio_read(aiocb* request) {
  return reclaim_control_signal_after(CR_NEXT(aio_read, kInRealtime)(request));
}

CR_WRAPPER int aio_read64(aiocb64* request) {
  return reclaim_control_signal_after(CR_NEXT(aio_read64, kInRealtime)(request));
}

CR_WRAPPER int aio_write(aiocb* request) {
  record_queued_write(*request);
  return reclaim_control_signal_after(CR_NEXT(aio_write, kInRealtime)(request));
}

CR_WRAPPER int aio_write64(aiocb64* request) {
  record_queued_write(*request);
  return reclaim_control_signal_after(CR_NEXT(aio_write64, kInRealtime)(request));
}

CR_WRAPPER int aio_fsync(int operation, aiocb* request) {
  return reclaim_control_signal_after(CR_NEXT(aio_fsync, kInRealtime)(operation, request));
}

CR_WRAPPER int aio_fsync64(int operation, aiocb64* request) {
  return reclaim_control_signal_after(CR_NEXT(aio_fsync64, kInRealtime)(operation, request));
}

CR_WRAPPER int lio_listio(int mode, aiocb* const requests[], int count, sigevent* event) {
  record_queued_writes(requests, count);
  return reclaim_control_signal_after(
      CR_NEXT(lio_listio, kInRealtime, "GLIBC_2.4")(mode, requests, count, event));
}

CR_WRAPPER int lio_listio64(int mode, aiocb64* const requests[], int count, sigevent* event) {
  record_queued_writes(requests, count);
  return reclaim_control_signal_after(
      CR_NEXT(lio_listio64, kInRealtime, "GLIBC_2.4")(mode, requests, count, event));
}
