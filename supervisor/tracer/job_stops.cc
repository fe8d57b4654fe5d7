// The stops of a tracee at the job's own system calls and signals.
#include "ckpt/protocol/recognition.h"
#include "supervisor/tracer/diversion.h"
#include "supervisor/tracer/ptrace.h"
#include "supervisor/tracer/taken_triggers.h"
#include "supervisor/tracer/tracer.h"

namespace cr {

void Tracer::begin_call(Tracee& tracee, Registers& registers) {
  if (registers.is_at_trap()) return handle_trap(tracee, registers);
  cost_.note_call();
  const SystemCall call = registers.call();
  if (call.number == SYS_rt_sigreturn) tracee.is_in_handler_frame = false;
  if (!registers.is_at_call() || tracee.is_in_handler_frame || call.number == SYS_rt_sigreturn)
    return resume(tracee);
  if (!std::exchange(tracee.repeats_call, false) && !tracee.must_leave &&
      (tracee.used_descriptors.note(call) || is_diverted(tracee.tid, call, settings_)))
    return run_command(tracee, TracerCommand::kSystemCall, call);
  const auto scratch = [&]() -> uint64_t {
    if (tracee.scratch == Tracee::kNone && !tracee.must_leave) {
      tracee.scratch =
          tracees_.find_free(tracee.memory_owner, &Tracee::scratch, InjectedRuntime::kScratchAreas);
    }
    return tracee.scratch != Tracee::kNone ? tracee.runtime.scratch(tracee.scratch) : 0;
  };
  if (tracee.call.begin(tracee.tid, registers, scratch)) registers.write(tracee.tid);
  resume(tracee);
}

void Tracer::end_call(Tracee& tracee, Registers& registers, DivertTrigger divert) {
  if (tracee.is_in_handler_frame) return resume(tracee);
  const bool has_hidden =
      hide_taken_triggers(tracee.tid, registers, triggers(),
                          [&](const siginfo_t& info) { return divert(tracee, info); });
  if (tracee.call.end(tracee.tid, registers) || has_hidden) registers.write(tracee.tid);
  resume(tracee);
}

// Only a main thread that is in a call can miss anything by not getting the signal. A tracer cannot
// send a signal in another's name, so the sender is filled in when the signal arrives.
bool Tracer::pass_to_main_thread(const Tracee& tracee, const siginfo_t& info) {
  Tracee* const main = tracees_.find(tracee.pid);
  if (main == nullptr || main == &tracee || main->must_leave ||
      !is_for_whole_process(tracee.pid, info))
    return false;
  const bool is_in_handler = main->mode == Mode::kInHandler || main->is_in_handler_frame;
  const int call = main->call.number();
  const bool is_waiting = main->mode == Mode::kInJob &&
                          (main->is_in_call || main->call.is_rewound()) &&
                          call != SYS_rt_sigprocmask && call != SYS_exit;
  const SignalMasks masks = read_signal_masks(tracee.pid);
  const SignalSet blocked =
      is_in_handler ? main->mask_before_handler.value_or(kAllSignals) : masks.blocked;
  if (!(is_waiting || is_in_handler) || !has_signal(masks.caught & ~blocked, info.si_signo))
    return false;
  return main->passed_signals.add(info) &&
         sys(SYS_tgkill, tracee.pid, tracee.pid, info.si_signo) == 0;
}

void Tracer::handle_signal(Tracee& tracee, Registers& registers, DivertTrigger divert) {
  siginfo_t info{};
  trace(PTRACE_GETSIGINFO, tracee.tid, 0, &info);
  const int signal = info.si_signo;
  if (signal == kTrapSignal && registers.is_at_trap()) return handle_trap(tracee, registers);
  if (tracee.mode != Mode::kInJob || tracee.is_in_handler_frame) return resume(tracee, signal);

  // A checkpoint may come before the call, and begin a new epoch of the journal.
  tracee.repeats_call = false;
  if (signal == kControlSignal && info.si_code != SI_TKILL) {
    tracee.is_in_handler_frame = true;
    tracee.mask_before_handler = signal_mask_of(tracee.tid);
    return resume(tracee, signal);
  }
  if (info.si_code == SI_TKILL && info.si_pid == own_pid() && tracee.passed_signals.take(info)) {
    trace(PTRACE_SETSIGINFO, tracee.tid, 0, &info);
  } else if ((has_signal(triggers(), signal) && divert(tracee, info)) ||
             pass_to_main_thread(tracee, info)) {
    return resume(tracee);
  }
  // A tracee gets even the signals that it ignores.
  if (tracee.call.is_rewound() && has_signal(read_signal_masks(tracee.tid).caught, signal)) {
    tracee.call.show_signal(registers);
    registers.write(tracee.tid);
  }
  resume(tracee, signal);
}

}  // namespace cr
