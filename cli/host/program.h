// Finds and executes a program as a shell would, and checks that the runtime can enter it.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// The error's exit status is 126 or 127.
Result<String> find_program(const String& name);

// Refuses a program that is 32-bit or unreadable, that gains privileges as a set-uid program does,
// or that must be traced on a host which forbids that. It also refuses a script whose interpreter
// is such a program. Returns whether the program must be traced.
Result<bool> check_program(const String& path);

// Whether the program itself names a shared library whose name begins with `prefix`.
bool needs_library(const String& path, Text prefix);

// Executes the program, and returns only on failure. A script without "#!" is run by /bin/sh.
Error execute(const String& path, const Vector<String>& command);

}  // namespace cr
