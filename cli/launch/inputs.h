// Detects edits to a job's inputs, which are its program and the files named on its command line.
// After an edit, `ckpt run` refuses to resume the old image.
#pragma once

#include "ckpt/state/kind/restore_context.h"

namespace cr {

Vector<Input> record_inputs(const String& program, const JobContext& context);

// Fails if an input has been edited, unless --allow permits the edit or the scheduler has requeued
// the same job. A file that is gone, or that the job itself seems to have written, does not count
// as edited. Updates the list of inputs in the resumed job's context.
Status check_inputs(RestoreContext& restore_context);

}  // namespace cr
