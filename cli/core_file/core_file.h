// Writes an ELF core file of a saved process, and if necessary a copy of its program, for gdb.
#pragma once

#include "cli/analysis/module.h"

namespace cr {

// Writes the core file to `fd`. `name` is its name for error messages. Holes in the image stay
// holes in the file.
Status write_core(SavedMemory& memory, int fd, Text name);

// The core file's note segment: the process, its files and each thread's registers.
Result<Bytes> make_core_notes(SavedMemory& memory);

// Rebuilds a program's ELF file from its mappings and its symbol file, for gdb to read when the
// original has changed or is gone. The result cannot be run, because its data is as the job left
// it.
Status write_rebuilt_program(SavedMemory& memory, const Module& module, const SymbolFile& symbols,
                             int fd, Text name);

}  // namespace cr
