// Makes the diverted calls that concern the journal; see diverted_calls.h.
#pragma once

#include "ckpt/protocol/tracing.h"

namespace cr {

// Gives any other call back.
Trap make_diverted_file_call(const SystemCall& original);

}  // namespace cr
