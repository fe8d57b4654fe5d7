// Finds and executes a program as a shell would, and checks that the runtime can be preloaded into
// it.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// The error's exit status is 126 or 127.
Result<String> find_program(const String& name);

// Refuses a static, 32-bit or set-uid program, and a script whose interpreter is such a program.
Status check_program(const String& path);

// Whether the program itself names a shared library whose name begins with `prefix`.
bool needs_library(const String& path, Text prefix);

// Executes the program, and returns only on failure. A script without "#!" is run by /bin/sh.
Error execute(const String& path, const Vector<String>& command);

}  // namespace cr
