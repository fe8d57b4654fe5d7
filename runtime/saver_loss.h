// What a member puts right when the saver has died in the middle of a checkpoint.
#pragma once

#include "ckpt/state/mapping.h"

namespace cr {

// The saver shares the leader's memory, and suspends this advice while it forks the writer.
void restore_fork_advice(std::span<const Mapping> mappings);

// Ends a background writer that the saver had started but not announced. Nothing would reap it.
void end_unannounced_writer();

}  // namespace cr
