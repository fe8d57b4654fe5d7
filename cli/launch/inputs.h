// The program and the files named on its command line. `ckpt run` does not resume old code over an
// edit to them.
#pragma once

#include "ckpt/state/restoration.h"

namespace cr {

Vector<Input> record_inputs(const String& program, const JobContext& context);

// Refuses an edit, unless it is allowed, and brings the resumed job's list up to date.
Status check_inputs(Restoration& restoration);

}  // namespace cr
