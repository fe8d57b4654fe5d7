// Each part of a job that spans nodes has its own journal, but all parts change the same shared
// files. So a restart merges the records of those files into one epoch, in the order of their
// tickets, and undoes that epoch as if one node had written it.
#pragma once

#include "ckpt/state/files/undo/writer_checks.h"

namespace cr {

// Makes the merged epoch in `directory`, or opens the one that an interrupted restart has left
// there. `sources` are the directories of the parts' epochs, and must not be empty.
Result<journal::Epoch> merge_epochs(const String& directory, std::span<const String> sources,
                                    const RestoreContext& restore_context,
                                    const WriterChecks& writer_checks);

}  // namespace cr
