// glibc aims every SIGEV_THREAD timer at one helper thread, whose id it notes once. After ids have
// moved, each new timer of that kind gets a helper from here.
#include <utility>

#include "ckpt/sys/futex.h"
#include "runtime/signals/control_signal.h"
#include "runtime/wrappers/cpu_time.h"
#include "runtime/wrappers/thread_creation.h"
#include "runtime/wrappers/thread_ids.h"
#include "runtime/wrappers/timer_deadlines.h"
#include "runtime/wrappers/waits.h"

namespace cr {
namespace {

constexpr int kTimerSignal = 32;  // glibc's choice too, since no program can use it.

// Lives on its helper's stack.
struct TimerThread {
  TimerThread* next = nullptr;
  timer_t timer{};
  pthread_t helper{};
  void (*function)(sigval) = nullptr;
  sigval value{};
  std::atomic<bool> deleted = false;
  FutexWord copied = 0;  // Whether the newest notification's thread has read the two above.
};

struct CheckpointRequest {
  clockid_t clock;
  const sigevent* event;
  timer_t* timer;
  int error = 0;
  FutexWord done = 0;
};

CR_CLEARED_IN_CHILD Mutex list_mutex;
CR_CLEARED_IN_CHILD TimerThread* timer_threads = nullptr;

void announce(FutexWord& word) {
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

// The caller's attributes need not outlive timer_create().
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
  announce(timer.copied);
  change_signal_mask(SIG_UNBLOCK, signal_bit(kTimerSignal));  // It also cancels threads.
  function(value);
  return nullptr;
}

int aim_at_caller(const CheckpointRequest& order, TimerThread& timer) {
  const SignalsBlocked blocked;  // A restart would change the id.
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = kTimerSignal;
  event._sigev_un._tid = own_tid();
  return create_timer(order.clock, &event, &timer.timer) == 0 ? 0 : errno;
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
  const Locked until_deleter_is_done(list_mutex);
}

void* run_helper(void* argument) {
  change_signal_mask(SIG_SETMASK, ~signal_bit(kControlSignal));
  CheckpointRequest& order = *static_cast<CheckpointRequest*>(argument);
  TimerThread timer{.helper = pthread_self(),
                    .function = order.event->sigev_notify_function,
                    .value = order.event->sigev_value};
  pthread_attr_t attributes;
  init_detached(attributes, order.event->sigev_notify_attributes);
  const int error = order.error = aim_at_caller(order, timer);
  if (error == 0) {
    const Locked locked(list_mutex);
    timer.next = std::exchange(timer_threads, &timer);
    *order.timer = timer.timer;
  }
  announce(order.done);
  if (error == 0) serve_timer(timer, attributes);
  return nullptr;
}

int create_timer_with_helper(clockid_t clock, const sigevent* event, timer_t* timer) {
  CheckpointRequest order{clock, event, timer};
  pthread_attr_t attributes;
  init_detached(attributes, nullptr);
  // The helper must take none of the job's signals.
  const SignalsBlocked blocked(~signal_bit(kControlSignal));
  pthread_t helper{};
  const int error = create_thread(&helper, &attributes, run_helper, &order);
  if (error == 0) await(order.done);
  return with_errno(error != 0 ? -error : -order.error);
}

void dismiss_helper(timer_t timer) {
  const Locked locked(list_mutex);
  for (TimerThread** link = &timer_threads; *link != nullptr; link = &(*link)->next) {
    if ((*link)->timer != timer) continue;
    TimerThread* found = std::exchange(*link, (*link)->next);
    found->deleted = true;
    const SignalsBlocked blocked;
    const int moved = moved_id(found->helper);
    sys(SYS_tgkill, own_pid(), moved != 0 ? moved : cached_id(found->helper), kTimerSignal);
    return;
  }
}

}  // namespace

}  // namespace cr

using namespace cr;

CR_WRAPPER int timer_create(clockid_t clock, sigevent* event, timer_t* timer) {
  const bool by_thread = event != nullptr && event->sigev_notify == SIGEV_THREAD;
  if (!by_thread || !ids_have_moved) {
    const int result = create_timer(clock, event, timer);
    if (result == 0 || !by_thread || !ids_have_moved) return result;
  }
  return create_timer_with_helper(clock, event, timer);
}

CR_WRAPPER int timer_delete(timer_t timer) {
  dismiss_helper(timer);
  return CR_NEXT(timer_delete, kInRealtime, "GLIBC_2.3.3")(timer);
}
