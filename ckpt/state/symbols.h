// The parts of a program or library that a debugger needs and that are never mapped. They travel in
// the image so that its stacks can be read after a rebuild. A restart does not use them.
#pragma once

#include "ckpt/image/content.h"
#include "ckpt/sys/result.h"

namespace cr {

struct Capture;
struct Mapping;
struct Process;

struct SymbolFile {
  String name;     // As in its mappings.
  Bytes identity;  // See elf_identity().
  // A sparse copy of the ELF file: its headers, section names and symbol table.
  ContentId content = kNoContent;
  bool has_debug_info = false;  // The copy has every section that is not mapped.

  template <class V>
  void fields(V& v) {
    v(1, "name", name);
    v(2, "identity", identity);
    v(3, "content", content);
    v(4, "has_debug_info", has_debug_info);
  }
};

// Tells builds apart by the first page of the file: the build id, or else the headers themselves.
// Empty if the page does not start a 64-bit ELF file.
Bytes elf_identity(ByteView first_page);
Bytes read_elf_identity(int fd, uint64_t offset);

bool is_runtime_library(Text path);

// The first mapping of each program and library.
Vector<const Mapping*> find_modules(const Process& process);

// Leaves out whatever it cannot get, so it never fails a checkpoint. For a file that has been
// replaced, it takes the copy in the job's previous image.
Result<Vector<SymbolFile>> capture_symbols(Capture& capture);

}  // namespace cr
