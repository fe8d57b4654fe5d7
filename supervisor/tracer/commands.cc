// Sends a tracee into the injected runtime, and takes it back; see ckpt/protocol/tracing.h.
#include "supervisor/tracer/ptrace.h"
#include "supervisor/tracer/tracer.h"

namespace cr {

// The thread runs with all signals blocked, since neither its stack nor its thread pointer would
// suit a handler of the job's.
void Tracer::run_command(Tracee& tracee, TracerCommand command, const SystemCall& arguments) {
  tracee.command = command;
  tracee.arguments = arguments;
  tracee.stack = tracees_.find_free(tracee.memory_owner, &Tracee::stack, InjectedRuntime::kStacks);
  if (tracee.stack == Tracee::kNone) return set_mode(tracee, Mode::kAwaitsStack);
  set_mode(tracee, Mode::kInCommand);
  tracee.job_registers.read(tracee.tid);
  tracee.job_mask = signal_mask_of(tracee.tid);
  set_signal_mask_of(tracee.tid, kAllSignals);
  Registers registers = tracee.job_registers;
  registers.jump_to_command(tracee.runtime, tracee.stack, command, arguments, tracee.job_mask);
  registers.write(tracee.tid);
  resume(tracee);
}

void Tracer::free_stack(Tracee& tracee) {
  if (std::exchange(tracee.stack, Tracee::kNone) == Tracee::kNone) return;
  for (const Tracees::Pointer& other : tracees_.all()) {
    if (other->mode == Mode::kAwaitsStack && other->memory_owner == tracee.memory_owner)
      return run_command(*other, *other->command, other->arguments);
  }
}

void Tracer::handle_trap(Tracee& tracee, Registers& registers) {
  const Trap trap = registers.trap();
  if (trap.kind == TrapKind::kEnterHandler) {
    registers.answer_trap(tracee.call.hand_over());
    set_mode(tracee, Mode::kInHandler);
  } else if (trap.kind == TrapKind::kLeaveHandler) {
    registers.answer_trap();
    tracee.call.take_back(trap.call);
    tracee.runtime = trap.runtime;
    tracee.is_in_handler_frame = true;
    set_mode(tracee, Mode::kInJob);
  } else if (trap.kind == TrapKind::kBeforeExec) {
    registers.answer_trap();
    tracee.exec_mask = trap.word;
  } else {
    return end_command(tracee, trap);
  }
  registers.write(tracee.tid);
  resume(tracee);
}

void Tracer::end_command(Tracee& tracee, const Trap& trap) {
  Registers& registers = tracee.job_registers;
  if (tracee.command != TracerCommand::kSystemCall) {
    tracee.job_mask &= ~trap.word;
  } else if (trap.kind == TrapKind::kReturn) {
    registers.set_result(syscall_word(trap.word));
    tracee.call = {};
  } else {
    registers.rewind();
    tracee.repeats_call = true;
  }
  registers.leave_call();
  registers.write(tracee.tid);
  set_signal_mask_of(tracee.tid, tracee.job_mask);
  set_mode(tracee, Mode::kInJob);
  free_stack(tracee);
  if (trap.kind == TrapKind::kRelease) release_process(tracee.pid, false);
  resume(tracee);
}

}  // namespace cr
