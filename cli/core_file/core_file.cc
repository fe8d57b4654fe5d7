#include "cli/core_file/core_file.h"

#include <sys/mman.h>

#include <algorithm>

#include "ckpt/base/function_ref.h"
#include "ckpt/state/ipc/system_v.h"
#include "ckpt/sys/log.h"
#include "cli/analysis/elf_handle.h"
#include "cli/analysis/file_index.h"

namespace cr {
namespace {

// How many bytes of the mapping the core file holds. A debugger reads the rest as zeros.
uint64_t size_in_core(const ImageReader& image, const Mapping& mapping) {
  if (mapping.has(kDontDump) || mapping.backing == Backing::kVdsoData ||
      mapping.backing == Backing::kMarker) {
    return 0;
  }
  if (mapping.backing != Backing::kAnonymous) return mapping.range.size();
  const Vector<Range> extents = image.extents(mapping.content);
  return extents.empty() ? 0 : extents.back().end - mapping.content_offset;
}

Elf64_Phdr load_header(const ImageReader& image, const Mapping& mapping, uint64_t offset) {
  const auto bit = [&](uint32_t protection, uint32_t flag) {
    return (mapping.protection & protection) != 0 ? flag : 0;
  };
  return {.p_type = PT_LOAD,
          .p_flags = bit(PROT_READ, PF_R) | bit(PROT_WRITE, PF_W) | bit(PROT_EXEC, PF_X),
          .p_offset = offset,
          .p_vaddr = mapping.range.start,
          .p_filesz = size_in_core(image, mapping),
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

// Writes one mapping's bytes at their place in the core file.
class MappingWriter {
 public:
  MappingWriter(const ImageReader& image, const Mapping& mapping, int fd, uint64_t position,
                Text name)
      : image_(image), mapping_(mapping), fd_(fd), position_(position), name_(name) {}

  Status write(const Snapshot& snapshot, const FileIndex& files) {
    if (mapping_.backing == Backing::kSystemV) {
      return copy_piece({0, saved_segment_content(snapshot, mapping_)});
    }
    const SavedFile* file = files.file(mapping_.open_file);
    if (file != nullptr && !file->carried) CR_TRY(copy_from_disk(file->path));
    if (file != nullptr) {
      for (const FilePiece& piece : file->pieces) CR_TRY(copy_piece(piece));
    }
    if (mapping_.content == kNoContent) return {};
    return image_.copy_to(mapping_.content, fd_, position_ - mapping_.content_offset, name_);
  }

 private:
  using Source = FunctionRef<Status(uint64_t, std::span<uint8_t>)>;

  // Copies the part of `available` that is mapped and that the job has not changed. `available` and
  // the offsets passed to `read` are offsets in the mapped file.
  Status copy(Range available, Source read) {
    const Range wanted{std::max(available.start, mapping_.offset),
                       std::min(available.end, mapping_.offset + mapping_.range.size())};
    if (wanted.empty()) return {};
    const Range offsets{wanted.start - mapping_.offset, wanted.end - mapping_.offset};
    for (const Range part : subtract(offsets, mapping_.changed)) {
      for (uint64_t at = part.start; at < part.end; at += buffer_.size()) {
        buffer_.resize(std::min(kMiB, part.end - at));
        CR_TRY(read(mapping_.offset + at, buffer_));
        CR_TRY(write_at(fd_, buffer_, position_ + at, name_));
      }
    }
    return {};
  }

  Status copy_piece(const FilePiece& piece) {
    for (const Range extent : image_.extents(piece.content)) {
      CR_TRY(copy({piece.offset + extent.start, piece.offset + extent.end},
                  [&](uint64_t offset, std::span<uint8_t> into) {
                    return image_.read(piece.content, offset - piece.offset, into);
                  }));
    }
    return {};
  }

  // The image does not carry this file, so its bytes come from the file that is on this host now.
  Status copy_from_disk(const String& path) {
    const FileStatus status = status_of(path).value_or({});
    const Fd file = S_ISREG(status.st_mode) ? open_file(path, O_RDONLY).value_or({}) : Fd();
    if (!file.valid()) {
      log_warning("cannot read the mapped file ", quote(path), "; it is zeros in the core");
      return {};
    }
    return copy({0, static_cast<uint64_t>(status.st_size)},
                [&](uint64_t offset, std::span<uint8_t> into) -> Status {
                  return read_at(file.get(), into, offset, path);
                });
  }

  const ImageReader& image_;
  const Mapping& mapping_;
  int fd_;
  uint64_t position_;
  Text name_;
  Bytes buffer_;
};

// Clears the headers of the sections that the image does not carry. They would read as zeros, which
// gdb takes for damage.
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
    headers.push_back(load_header(memory.job.image, mapping, end));
    end += headers.back().p_filesz;
  }
  CR_TRY(write_headers(fd, headers, name));
  CR_TRY(check(sys(SYS_ftruncate, fd, end), "cannot make ", quote(name), ' ', human_size(end),
               " long"));
  CR_TRY(write_at(fd, notes, notes_at, name));
  const FileIndex files(memory.job.snapshot);
  for (size_t i = 0; i < mappings.size(); i++) {
    const Elf64_Phdr& header = headers[i + 1];
    if (header.p_filesz == 0) continue;
    MappingWriter writer(memory.job.image, mappings[i], fd, header.p_offset, name);
    CR_TRY(writer.write(memory.job.snapshot, files));
  }
  return {};
}

Status write_rebuilt_program(SavedMemory& memory, const Module& module, const SymbolFile& symbols,
                             int fd, Text name) {
  CR_TRY(unpack_symbol_file(memory.job, symbols, fd));
  for (const Elf64_Phdr& header : module.headers) {
    for (uint64_t done = 0; header.p_type == PT_LOAD && done < header.p_filesz; done += kMiB) {
      const Bytes piece = memory.read_bytes(module.bias + header.p_vaddr + done,
                                            std::min(kMiB, header.p_filesz - done));
      if (piece.empty()) break;
      CR_TRY(write_at(fd, piece, header.p_offset + done, name));
    }
  }
  CR_TRY(memory.read_status());
  return symbols.has_debug_info ? Status() : hide_missing_sections(fd, name);
}

}  // namespace cr
