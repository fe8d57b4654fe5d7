// What a member puts right when the saver has died in the middle of a checkpoint.
#pragma once

#include "ckpt/state/memory/mapping.h"

namespace cr {

// Sets MADV_DONTFORK and MADV_WIPEONFORK again. The saver shares the leader's memory, and lifts
// that advice while it forks the background writer.
void restore_fork_advice(std::span<const Mapping> mappings);

// Ends a background writer that the saver had started but not announced. Nothing would reap it.
void kill_unannounced_writer();

// Unmaps the image and the journal's logs where the saver had mapped them into the leader's memory.
// The next checkpoint would take them for the job's own files.
void unmap_savers_files(const String& image);

}  // namespace cr
