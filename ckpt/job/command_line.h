// Command lines in a form that stays the same when the job's directory moves.
#pragma once

#include "ckpt/job/settings.h"

namespace cr {

// Parts of how a job was first started that are not on its command line. They stay among its
// options through every restart, and set nothing.
inline constexpr Text kTaskIdentity = "task";
inline constexpr Text kStdinIdentity = "stdin";

// Relative to `directory` if it is under it, and otherwise as it is.
String path_within(Text path, const String& directory, Environment environment);

// Writes each path under `directory` relative to it, also within an argument such as --in=PATH.
Vector<String> relative_command(const Vector<String>& command, const String& directory,
                                Environment environment);

}  // namespace cr
