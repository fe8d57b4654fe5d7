// Rewrites paths and command lines relative to the job's directory, so that they stay the same when
// that directory moves.
#pragma once

#include "ckpt/job/settings.h"

namespace cr {

// The names of the parts of a job's identity that are not on its command line: its array task or
// rank, the file on its standard input, and its container. The image format stores them under these
// names in JobContext::options. They are not options that a user can give, and every restart keeps
// them.
inline constexpr Text kTaskIdentity = "task";
inline constexpr Text kStdinIdentity = "stdin";
inline constexpr Text kContainerIdentity = "container";

// Returns `path` relative to `directory` if it lies under that directory, and unchanged otherwise.
String path_within(Text path, const String& directory, Environment environment);

// Makes each path under `directory` relative, including a path inside an argument such as
// --in=PATH.
Vector<String> relative_command(const Vector<String>& command, const String& directory,
                                Environment environment);

}  // namespace cr
