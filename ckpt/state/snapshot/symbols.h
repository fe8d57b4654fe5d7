// Saves the parts of programs and libraries that a debugger needs but that are never mapped, such
// as symbol tables. With them an image's stacks can be read even after the program has been
// rebuilt. A restart does not use them.
#pragma once

#include "ckpt/base/result.h"
#include "ckpt/image/format/content.h"

namespace cr {

struct CaptureContext;
struct Mapping;
struct Process;

struct SymbolFile {
  String name;     // The same as Mapping::name.
  Bytes identity;  // The result of elf_identity().
  // A sparse copy of the ELF file: its headers, section names and symbol table.
  ContentId content = kNoContent;
  bool has_debug_info = false;  // The copy also has all other sections that are not mapped.

  template <class V>
  void fields(V& v) {
    v(1, "name", name);
    v(2, "identity", identity);
    v(3, "content", content);
    v(4, "has_debug_info", has_debug_info);
  }
};

// Returns bytes that identify a build of an ELF file: its build id, or its headers if it has no id.
// Returns nothing if `first_page` is not the start of a 64-bit ELF file.
Bytes elf_identity(ByteView first_page);
Bytes read_elf_identity(int fd, uint64_t offset);

bool is_runtime_library(Text path);

// Returns the first mapping of each program and library.
Vector<const Mapping*> find_modules(const Process& process);

// Skips any file that it cannot read, so it never fails a checkpoint. If a file has been replaced
// on disk, its symbols are taken from the job's previous image.
Result<Vector<SymbolFile>> capture_symbols(CaptureContext& capture);

}  // namespace cr
