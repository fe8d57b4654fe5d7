// A Module is a program or a shared library that is mapped in a saved process.
#pragma once

#include <elf.h>

#include "cli/analysis/saved_memory.h"

namespace cr {

struct Module {
  String name;
  Bytes identity;     // Its build id, or its headers if it has no id; see elf_identity().
  Range range;        // Includes the .bss.
  uint64_t bias = 0;  // Added to the addresses in the file.
  Vector<Elf64_Phdr> headers;

  const Elf64_Phdr* header(uint32_t type) const;
  // The symbols that the image carries for this module, or null.
  const SymbolFile* symbol_file(const Snapshot& snapshot) const;
  // Whether the file at its path is still this build.
  bool is_on_disk() const;
};

// In order of address.
Vector<Module> read_modules(SavedMemory& memory);
const Module* module_at(std::span<const Module> modules, uint64_t address);

}  // namespace cr
