// Finds out which of the job's descriptors share an open file description.
#pragma once

#include "ckpt/state/kind.h"

namespace cr {

// In the order of their first holders, and as yet without ids.
Result<Vector<LiveFile>> find_descriptions(const Capture& capture);

}  // namespace cr
