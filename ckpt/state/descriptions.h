// Finds out which of the job's descriptors share an open file description.
#pragma once

#include "ckpt/state/kind/kind.h"

namespace cr {

// Returns the job's open file descriptions, sorted by their first holder. They have no ids yet.
Result<Vector<LiveFile>> find_descriptions(const CaptureContext& capture);

}  // namespace cr
