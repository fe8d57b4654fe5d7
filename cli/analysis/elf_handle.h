// libelf, and the ELF files that an image carries for it.
#pragma once

#include <libelf.h>

#include <memory>

#include "cli/analysis/saved_job.h"

namespace cr {

using ElfHandle = std::unique_ptr<Elf, int (*)(Elf*)>;

// Null on failure, which libelf's other functions pass on.
inline ElfHandle begin_elf(int fd, Elf_Cmd command) {
  elf_version(EV_CURRENT);
  return {elf_begin(fd, command, nullptr), elf_end};
}

inline Status unpack_symbol_file(const SavedJob& job, const SymbolFile& file, int fd) {
  CR_TRY(check(sys(SYS_ftruncate, fd, job.image.info(file.content).size),
               "cannot unpack the symbols of ", quote(file.name)));
  return job.image.copy_to(file.content, fd, 0, file.name);
}

}  // namespace cr
