// Command lines in a form that stays the same when the job's directory moves.
#pragma once

#include "ckpt/job/settings.h"

namespace cr {

// Writes each path under `directory` relative to it, also within an argument such as --in=PATH.
Vector<String> relative_command(const Vector<String>& command, const String& directory,
                                Environment environment);

}  // namespace cr
