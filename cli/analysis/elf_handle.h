// Opens ELF files with libelf, and unpacks the symbol files that an image carries.
#pragma once

#include <libelf.h>

#include <memory>

#include "cli/analysis/saved_job.h"

namespace cr {

using ElfHandle = std::unique_ptr<Elf, int (*)(Elf*)>;

// Returns null on failure. libelf's other functions accept null, and then fail too.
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
