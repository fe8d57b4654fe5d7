// Writes a saved process in the forms that gdb reads.
#pragma once

#include "cli/analysis/module.h"

namespace cr {

// `name` is for messages. Holes in the image stay holes in the file.
Status write_core(SavedMemory& memory, int fd, Text name);

// The core file's note segment: the process, its files and each thread's registers.
Result<Bytes> make_core_notes(SavedMemory& memory);

// Puts a program together again from its mappings and its symbol file, for gdb to read in place of
// one that has been rebuilt or removed. Its data is as the job left it, so it cannot be run.
Status write_rebuilt_program(SavedMemory& memory, const Module& module, const SymbolFile& symbols,
                             int fd, Text name);

}  // namespace cr
