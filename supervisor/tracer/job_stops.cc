// The stops of a tracee at the job's own system calls and signals.
#include "ckpt/protocol/recognition.h"
#include "supervisor/tracer/diversion.h"
#include "supervisor/tracer/ptrace.h"
#include "supervisor/tracer/taken_triggers.h"
#include "supervisor/tracer/tracer.h"

namespace cr {

void Tracer::begin_call(Tracee& tracee, Registers& registers) {
  if (registers.is_at_trap()) return handle_trap(tracee, registers);
  const SystemCall call = registers.call();
  if (call.number == SYS_rt_sigreturn) tracee.is_in_handler_frame = false;
  if (!registers.is_at_call() || tracee.is_in_handler_frame || call.number == SYS_rt_sigreturn)
    return resume(tracee);
  if (!std::exchange(tracee.repeats_call, false) && !tracee.is_released &&
      (tracee.used_descriptors.note(call) || is_diverted(tracee.tid, call, settings_)))
    return run_command(tracee, TracerCommand::kSystemCall, call);
  const auto scratch = [&]() -> uint64_t {
    if (tracee.scratch == Tracee::kNone && !tracee.is_released) {
      tracee.scratch =
          tracees_.find_free(tracee.memory, &Tracee::scratch, InjectedRuntime::kScratchAreas);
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

void Tracer::handle_signal(Tracee& tracee, Registers& registers, DivertTrigger divert) {
  siginfo_t info{};
  trace(PTRACE_GETSIGINFO, tracee.tid, 0, &info);
  const int signal = info.si_signo;
  if (signal == kTrapSignal && registers.is_at_trap()) return handle_trap(tracee, registers);
  if (tracee.mode != Mode::kInJob || tracee.is_in_handler_frame) return resume(tracee, signal);

  // A checkpoint may come before the call, and begin a new epoch of the journal.
  tracee.repeats_call = false;
  const bool is_diverted = has_signal(triggers(), signal) && divert(tracee, info);
  if (tracee.call.is_affected_by_signal(tracee.tid, registers)) {
    // A tracee gets even the signals that it ignores.
    const bool runs_handler_of_job =
        signal == kControlSignal
            ? info.si_code == SI_TKILL
            : !is_diverted && has_signal(read_signal_masks(tracee.tid).caught, signal);
    if (runs_handler_of_job ? tracee.call.show_signal(registers)
                            : tracee.call.hide_signal(tracee.tid, registers))
      registers.write(tracee.tid);
  }
  tracee.is_in_handler_frame = signal == kControlSignal && info.si_code != SI_TKILL;
  resume(tracee, is_diverted ? 0 : signal);
}

}  // namespace cr
