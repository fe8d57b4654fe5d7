#include "cli/core_file/core_file.h"

#include <sys/mman.h>

#include <algorithm>

#include "ckpt/sys/log.h"
#include "cli/analysis/elf_handle.h"

namespace cr {
namespace {

Elf64_Phdr load_header(const Mapping& mapping, uint64_t offset) {
  const auto bit = [&](uint32_t protection, uint32_t flag) {
    return (mapping.protection & protection) != 0 ? flag : 0;
  };
  const bool only_reserved = mapping.protection == PROT_NONE && mapping.resident == 0;
  const bool left_out = only_reserved || mapping.has(kDontDump) ||
                        mapping.backing == Backing::kVdsoData ||
                        mapping.backing == Backing::kMarker;
  return {.p_type = PT_LOAD,
          .p_flags = bit(PROT_READ, PF_R) | bit(PROT_WRITE, PF_W) | bit(PROT_EXEC, PF_X),
          .p_offset = offset,
          .p_vaddr = mapping.range.start,
          .p_filesz = left_out ? 0 : mapping.range.size(),
          .p_memsz = mapping.range.size(),
          .p_align = kPageSize};
}

uint64_t end_of_headers(size_t count) { return sizeof(Elf64_Ehdr) + count * sizeof(Elf64_Phdr); }

Status write_headers(int fd, std::span<const Elf64_Phdr> headers, Text name) {
  const ElfHandle elf = begin_elf(fd, ELF_C_WRITE);
  Elf64_Ehdr* file = elf64_newehdr(elf.get());
  Elf64_Phdr* table = file != nullptr ? elf64_newphdr(elf.get(), headers.size()) : nullptr;
  if (table != nullptr) {
    file->e_ident[EI_DATA] = ELFDATA2LSB;
    file->e_type = ET_CORE;
    file->e_machine = kElfMachine;
    file->e_version = EV_CURRENT;
    file->e_phoff = sizeof *file;
    // A count too large for the header goes into a section header of its own.
    if (headers.size() >= PN_XNUM) file->e_shoff = end_of_headers(headers.size());
    std::copy(headers.begin(), headers.end(), table);
    elf_flagelf(elf.get(), ELF_C_SET, ELF_F_LAYOUT);
    if (elf_update(elf.get(), ELF_C_WRITE) >= 0) return {};
  }
  return failure("cannot write ", quote(name), ": ", elf_errmsg(-1));
}

// A mapped file does not travel, so its bytes come from this host, as they are now.
Status copy_mapped_file(const Mapping& mapping, int fd, uint64_t offset, Text name) {
  const bool present = !mapping.deleted && S_ISREG(status_of(mapping.name).value_or({}).st_mode);
  if (!present) return failure("it is not on this host");
  CR_ASSIGN(const Fd file, open_file(mapping.name, O_RDONLY | O_NONBLOCK));
  Bytes buffer(kMiB);
  for (const Range part : subtract({0, mapping.range.size()}, mapping.changed)) {
    for (uint64_t at = part.start; at < part.end; at += buffer.size()) {
      const std::span piece = std::span(buffer).first(std::min(buffer.size(), part.end - at));
      CR_ASSIGN(const size_t size, read_at(file.get(), piece, mapping.offset + at, mapping.name));
      if (size == 0) return {};
      CR_TRY(write_at(fd, piece.first(size), offset + at, name));
    }
  }
  return {};
}

Status write_mapping(const SavedJob& job, const Mapping& mapping, int fd, uint64_t offset,
                     Text name) {
  if (mapping.backing == Backing::kFile || mapping.backing == Backing::kSystemV) {
    if (const Status copied = copy_mapped_file(mapping, fd, offset, name); !copied.ok()) {
      log_warning(quote(mapping.name), " reads as zeros in the core: ", copied.error().message);
    }
  }
  return mapping.content == kNoContent ? Status()
                                       : job.image.copy_to(mapping.content, fd, offset, name);
}

// Sections whose bytes were left behind would read as zeros, which gdb takes for damage.
Status hide_missing_sections(int fd, Text name) {
  Elf64_Ehdr file{};
  CR_TRY(read_at(fd, {reinterpret_cast<uint8_t*>(&file), sizeof file}, 0, name));
  for (uint64_t i = 0; i < file.e_shnum; i++) {
    Elf64_Shdr section{};
    const std::span bytes(reinterpret_cast<uint8_t*>(&section), sizeof section);
    const uint64_t offset = file.e_shoff + i * sizeof section;
    CR_TRY(read_at(fd, bytes, offset, name));
    if ((section.sh_flags & SHF_ALLOC) != 0 || section.sh_type == SHT_SYMTAB ||
        section.sh_type == SHT_STRTAB) {
      continue;
    }
    section = {};
    CR_TRY(write_at(fd, bytes, offset, name));
  }
  return {};
}

}  // namespace

Status write_core(SavedMemory& memory, int fd, Text name) {
  CR_ASSIGN(const Bytes notes, make_core_notes(memory));
  const Vector<Mapping>& mappings = memory.process.mappings;
  const uint64_t notes_at = end_of_headers(mappings.size() + 1) + sizeof(Elf64_Shdr);
  Vector<Elf64_Phdr> headers = {
      {.p_type = PT_NOTE, .p_offset = notes_at, .p_filesz = notes.size(), .p_align = 4}};
  uint64_t end = round_up(notes_at + notes.size(), kPageSize);
  for (const Mapping& mapping : mappings) {
    headers.push_back(load_header(mapping, end));
    end += headers.back().p_filesz;
  }
  CR_TRY(write_headers(fd, headers, name));
  CR_TRY(check(sys(SYS_ftruncate, fd, end), "cannot make ", quote(name), ' ', human_size(end),
               " long"));
  CR_TRY(write_at(fd, notes, notes_at, name));
  for (size_t i = 0; i < mappings.size(); i++) {
    const Elf64_Phdr& header = headers[i + 1];
    if (header.p_filesz > 0)
      CR_TRY(write_mapping(memory.job, mappings[i], fd, header.p_offset, name));
  }
  return {};
}

Status write_stand_in(SavedMemory& memory, const Module& module, const SymbolFile& symbols, int fd,
                      Text name) {
  CR_TRY(unpack_symbol_file(memory.job, symbols, fd));
  for (const Elf64_Phdr& header : module.headers) {
    for (uint64_t done = 0; header.p_type == PT_LOAD && done < header.p_filesz; done += kMiB) {
      const Bytes piece = memory.read_bytes(module.bias + header.p_vaddr + done,
                                            std::min(kMiB, header.p_filesz - done));
      if (piece.empty()) break;
      CR_TRY(write_at(fd, piece, header.p_offset + done, name));
    }
  }
  CR_TRY(memory.soundness());
  return symbols.has_debug_info ? Status() : hide_missing_sections(fd, name);
}

}  // namespace cr
