// Finds a program as a shell would, and makes sure that the runtime can enter it.
#pragma once

#include "ckpt/sys/result.h"

namespace cr {

// The error's exit status is 126 or 127.
Result<String> find_program(const String& name);

// Refuses a static, 32-bit or set-uid program, and a script whose interpreter is one.
Status check_program(const String& path);

// Whether the program itself names a shared library whose name begins with `prefix`.
bool needs_library(const String& path, Text prefix);

// Returns only to fail. A script without "#!" goes to /bin/sh.
Error execute(const String& path, const Vector<String>& command);

}  // namespace cr
