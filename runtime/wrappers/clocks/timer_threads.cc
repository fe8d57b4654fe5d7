// Wrappers of timer_create() and timer_delete(). glibc directs every SIGEV_THREAD timer at one
// helper thread, whose id it stores once. After a restart with new ids that id is stale, so each
// new SIGEV_THREAD timer gets its own helper thread from this file. "Helper" is glibc's word here:
// unlike ckpt's helpers, these threads belong to the job and are saved with it.
#include <utility>

#include "ckpt/sys/futex.h"
#include "ckpt/sys/signals.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/signals/control_signal.h"
#include "runtime/wrappers/clocks/cpu_time.h"
#include "runtime/wrappers/clocks/timer_deadlines.h"
#include "runtime/wrappers/ids/thread_creation.h"
#include "runtime/wrappers/ids/thread_ids.h"

namespace cr {
namespace {

constexpr int kTimerSignal = 32;  // As in glibc, which keeps programs from using it.

// One SIGEV_THREAD timer. It lives on the stack of the timer's helper thread.
struct TimerThread {
  TimerThread* next = nullptr;
  timer_t timer{};
  pthread_t helper{};
  void (*function)(sigval) = nullptr;
  sigval value{};
  std::atomic<bool> deleted = false;
  FutexWord copied = 0;  // Set once the latest notification thread has read `function` and `value`.
};

struct TimerRequest {
  clockid_t clock;
  const sigevent* event;
  timer_t* timer;
  int error = 0;
  FutexWord done = 0;
};

CR_CLEARED_IN_CHILD Mutex list_mutex;
CR_CLEARED_IN_CHILD TimerThread* timer_threads = nullptr;

void set_and_wake(FutexWord& word) {
  word = 1;
  futex_wake_all(word);
}

void await(const FutexWord& word) {
  while (word == 0) futex_wait(word, 0);
}

int create_timer(clockid_t clock, sigevent* event, timer_t* timer) {
  const auto next = CR_NEXT(timer_create, kInRealtime, "GLIBC_2.3.3");
  const int result = next(find_cpu_clock(clock).id, event, timer);
  if (result == 0) note_timer_clock(*timer, clock);
  if (job.active) claim_control_signal();
  return result;
}

// Copies the stack size from `model`, since the caller's attributes need not outlive
// timer_create().
void init_detached(pthread_attr_t& attributes, const pthread_attr_t* model) {
  CR_NEXT(pthread_attr_init)(&attributes);
  CR_NEXT(pthread_attr_setdetachstate)(&attributes, PTHREAD_CREATE_DETACHED);
  if (model == nullptr) return;
  size_t size = 0;
  CR_NEXT(pthread_attr_getstacksize, kInPthread)(model, &size);
  CR_NEXT(pthread_attr_setstacksize, kInPthread)(&attributes, size);
}

void* notify(void* argument) {
  TimerThread& timer = *static_cast<TimerThread*>(argument);
  const auto function = timer.function;
  const sigval value = timer.value;
  set_and_wake(timer.copied);
  change_signal_mask(SIG_UNBLOCK, signal_bit(kTimerSignal));  // glibc also cancels threads with it.
  function(value);
  return nullptr;
}

int create_timer_for_this_thread(const TimerRequest& request, TimerThread& timer) {
  const SignalsBlocked blocked;  // A restart here would change the thread's id.
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = kTimerSignal;
  event._sigev_un._tid = own_tid();
  return create_timer(request.clock, &event, &timer.timer) == 0 ? 0 : errno;
}

void serve_timer(TimerThread& timer, const pthread_attr_t& attributes) {
  const SignalSet wanted = signal_bit(kTimerSignal);
  while (!timer.deleted) {
    siginfo_t info{};
    sys(SYS_rt_sigtimedwait, &wanted, &info, nullptr, sizeof wanted);
    if (info.si_code != SI_TIMER || timer.deleted) continue;
    pthread_t thread{};
    timer.copied = 0;
    if (create_thread(&thread, &attributes, notify, &timer) == 0) await(timer.copied);
  }
  // `timer` is on this thread's stack, so the thread must not end while stop_timer_helper() still
  // uses it.
  const LockGuard until_deleter_is_done(list_mutex);
}

void* run_helper(void* argument) {
  change_signal_mask(SIG_SETMASK, ~signal_bit(kControlSignal));
  TimerRequest& request = *static_cast<TimerRequest*>(argument);
  TimerThread timer{.helper = pthread_self(),
                    .function = request.event->sigev_notify_function,
                    .value = request.event->sigev_value};
  pthread_attr_t attributes;
  init_detached(attributes, request.event->sigev_notify_attributes);
  const int error = request.error = create_timer_for_this_thread(request, timer);
  if (error == 0) {
    const LockGuard locked(list_mutex);
    timer.next = std::exchange(timer_threads, &timer);
    *request.timer = timer.timer;
  }
  set_and_wake(request.done);
  if (error == 0) serve_timer(timer, attributes);
  return nullptr;
}

int create_timer_with_helper(clockid_t clock, const sigevent* event, timer_t* timer) {
  TimerRequest request{clock, event, timer};
  pthread_attr_t attributes;
  init_detached(attributes, nullptr);
  // The helper inherits this mask, so that it receives none of the job's signals.
  const SignalsBlocked blocked(~signal_bit(kControlSignal));
  pthread_t helper{};
  const int error = create_thread(&helper, &attributes, run_helper, &request);
  if (error == 0) await(request.done);
  return with_errno(error != 0 ? -error : -request.error);
}

void stop_timer_helper(timer_t timer) {
  const LockGuard locked(list_mutex);
  for (TimerThread** link = &timer_threads; *link != nullptr; link = &(*link)->next) {
    if ((*link)->timer != timer) continue;
    TimerThread* found = std::exchange(*link, (*link)->next);
    found->deleted = true;
    const SignalsBlocked blocked;
    const int moved = changed_kernel_id(found->helper);
    sys(SYS_tgkill, own_pid(), moved != 0 ? moved : cached_id(found->helper), kTimerSignal);
    return;
  }
}

}  // namespace

}  // namespace cr

using namespace cr;

CR_WRAPPER int timer_create(clockid_t clock, sigevent* event, timer_t* timer) {
  const bool by_thread = event != nullptr && event->sigev_notify == SIGEV_THREAD;
  if (!by_thread || !ids_have_changed) {
    const int result = create_timer(clock, event, timer);
    // A restart during the call may have changed the ids and so have caused the failure.
    if (result == 0 || !by_thread || !ids_have_changed) return result;
  }
  return create_timer_with_helper(clock, event, timer);
}

CR_WRAPPER int timer_delete(timer_t timer) {
  stop_timer_helper(timer);
  return CR_NEXT(timer_delete, kInRealtime, "GLIBC_2.3.3")(timer);
}
