// Keeps the RunState of this process between checkpoints. It is stored encoded, in memory of its
// own that images leave out, because each run of the job has a new RunState.
#pragma once

#include "ckpt/state/snapshot/run_state.h"

namespace cr {

// Stores `state` and puts it into effect: membership, diagnostics and the preloaded library.
Status adopt_run_state(const RunState& state);

// A forked child has a copy of its parent's state. After an exec in any process but the leader, the
// state is empty until the next restart.
Result<RunState> load_run_state();

// Where the encoded state lies.
Range run_state_memory();

// For a restarted process, in which that memory is no longer mapped.
void forget_run_state();

// Whether the code at `address` belongs to a vDSO. A thread must not stop there: on another kernel
// it would go on in code that reads data which is no longer in place.
bool is_in_vdso(uint64_t address);
// Records the vDSO that the program started with. libc goes on calling it after every restart.
void note_first_vdso();

}  // namespace cr
