#include "runtime/injected/signal_entry.h"

#include "runtime/control/handler.h"
#include "runtime/core/tracer_link.h"
#include "runtime/injected/thread_block.h"
#include "runtime/signals/control_signal.h"
#include "runtime/signals/x86_64/interrupted_call.h"
#include "runtime/wrappers/clocks/clock_jumps.h"

namespace cr {
namespace {

InjectedRuntime own_location;
KernelSigaction job_action;

// The handler may return in a restarted process, under another tracer. So the interrupted call is
// kept here, on the thread's stack.
void serve_control_signal(siginfo_t& info, ucontext_t& frame) {
  Trap trap{.kind = TrapKind::kEnterHandler};
  if (!cr_trap(&trap, 0)) return;  // The tracer has released the process.
  InterruptedCall& call = trap.call;
  with_thread_block(own_tid(), [&] {
    const Countdown countdown(call.time_left > 0);
    on_control_signal(kControlSignal, &info, &frame);
    call.time_left = countdown.left_of(call.time_left);
  });
  if (has_resumed_without_tracer()) {
    if (call.bytes_done != 0) end_rewound_call(frame, call.bytes_done);
    return;
  }
  trap.kind = TrapKind::kLeaveHandler;
  trap.runtime = own_location;
  cr_trap(&trap, kTrapSignal);
}

// The job's libc sends the signal with tgkill(), which ckpt never does.
void on_signal(int signal, siginfo_t* info, void* frame) {
  if (info->si_code != SI_TKILL)
    return serve_control_signal(*info, *static_cast<ucontext_t*>(frame));
  if (const uint64_t handler = job_action.handler; handler > kIgnoreHandler)
    pointer_to<SignalHandler>(handler)(signal, info, frame);
}

}  // namespace

void install_signal_entry(InjectedRuntime location) {
  own_location = location;
  job_action = get_action(kControlSignal);
  set_control_handler(on_signal);
}

long exchange_control_action(const SystemCall& call) {
  const KernelSigaction previous = job_action;
  // A child of vfork() shares this variable with its parent.
  if (call.arguments[1] != 0 && own_pid() == job.pid)
    job_action = *call.pointer<KernelSigaction>(1);
  if (call.arguments[2] != 0) *call.pointer<KernelSigaction>(2) = previous;
  return 0;
}

}  // namespace cr
