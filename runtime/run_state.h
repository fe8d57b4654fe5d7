// The job's context between checkpoints. It is kept encoded, in memory of its own that images leave
// out.
#pragma once

#include "restart/handover.h"

namespace cr {

// Keeps `state` and puts it into effect: membership, diagnostics and the preloaded library.
Status adopt_run_state(const RunState& state);

// An empty one in a member that has never been restarted.
Result<RunState> load_run_state();

Range run_state_memory();

// After a restart, the memory is gone.
void forget_run_state();

// Only one thread at a time may use the arena or take part in a checkpoint. All signals must be
// blocked.
bool try_take_turn();
void end_turn();
bool has_turn();
bool is_turn_taken();
void reset_turn_after_fork();

// Whether code at `address` belongs to a vDSO, where a thread must not stop: on another kernel it
// would go on in code that reads data which is no longer there.
bool is_in_vdso(uint64_t address);
void note_first_vdso();

}  // namespace cr
