#include "ckpt/state/snapshot/symbols.h"

#include <elf.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "ckpt/state/snapshot/capture_context.h"

namespace cr {
namespace {

// These limits are low because every checkpoint has to copy the bytes.
constexpr uint64_t kMaxSymbolBytes = 64 * kMiB;
constexpr uint64_t kMaxDebugBytes = kMiB;
constexpr uint64_t kLargestFile = 64 * kGiB;

template <class T>
std::optional<T> value_at(ByteView bytes, uint64_t offset) {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(T)) return std::nullopt;
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

ByteView find_build_id(ByteView page, const Elf64_Phdr& notes) {
  const uint64_t alignment = notes.p_align == 8 ? 8 : 4;
  for (uint64_t at = notes.p_offset; at - notes.p_offset < notes.p_filesz;) {
    const auto note = value_at<Elf64_Nhdr>(page, at);
    if (!note) break;
    const uint64_t data = round_up(at + sizeof *note + note->n_namesz, alignment);
    if (data + note->n_descsz > page.size()) break;
    if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == sizeof ELF_NOTE_GNU) {
      return page.subspan(data, note->n_descsz);
    }
    at = round_up(data + note->n_descsz, alignment);
  }
  return {};
}

// The parts of one ELF file that are to be copied.
struct SectionSelection {
  uint64_t file_size = 0;
  Vector<Range> extents;
  bool has_symbols = false;
  bool has_debug_info = false;

  void add(uint64_t offset, uint64_t size) {
    if (size == 0 || offset >= file_size || size > file_size - offset) return;
    extents.push_back(
        {round_down(offset, kPageSize), std::min(round_up(offset + size, kPageSize), file_size)});
  }
};

Result<SectionSelection> select_sections(int fd, uint64_t file_size, bool is_program) {
  std::array<uint8_t, sizeof(Elf64_Ehdr)> first{};
  CR_TRY(read_at(fd, first, 0, ""));
  const Elf64_Ehdr header = *value_at<Elf64_Ehdr>(first, 0);
  Vector<Elf64_Shdr> sections(header.e_shnum);
  const std::span table(reinterpret_cast<uint8_t*>(sections.data()),
                        sections.size() * sizeof(Elf64_Shdr));
  CR_TRY(read_at(fd, table, header.e_shoff, ""));

  const auto unmapped = [](const Elf64_Shdr& section) {
    return (section.sh_flags & SHF_ALLOC) == 0 && section.sh_type != SHT_NOBITS;
  };
  uint64_t debug_bytes = 0;
  for (const Elf64_Shdr& section : sections) {
    if (unmapped(section) && section.sh_type == SHT_PROGBITS) debug_bytes += section.sh_size;
  }
  SectionSelection chosen{.file_size = file_size,
                          .has_debug_info = is_program && debug_bytes <= kMaxDebugBytes};
  chosen.add(0, sizeof header);
  chosen.add(header.e_shoff, table.size());
  for (const Elf64_Shdr& section : sections) {
    const bool names = section.sh_type == SHT_SYMTAB || section.sh_type == SHT_STRTAB;
    if (unmapped(section) && (names || chosen.has_debug_info)) {
      chosen.add(section.sh_offset, section.sh_size);
    }
    chosen.has_symbols |= section.sh_type == SHT_SYMTAB;
  }
  normalize(chosen.extents);
  return chosen;
}

// Copies the selected sections of each distinct ELF file into the image.
class SymbolCollector {
 public:
  SymbolCollector(CaptureContext& capture, int staging) : capture_(capture), staging_(staging) {}

  void collect(const Mapping& module, const LiveProcess& live, bool is_program) {
    SymbolFile file{module.name, read_elf_identity(live.memory, module.range.start)};
    if (file.identity.empty() || !is_new(file)) return;
    if (is_program && copy_file(cat(live.proc, "/exe"), module, true, file).ok()) return;
    if (copy_file(module.name, module, is_program, file).ok()) return;
    ignore(copy_from_previous_image(file));
  }

  Vector<SymbolFile> take() { return std::move(files_); }

 private:
  bool is_new(const SymbolFile& file) {
    const String key = cat(file.name, '\0', text_of(file.identity));
    const auto place = std::lower_bound(seen_.begin(), seen_.end(), key);
    if (place != seen_.end() && *place == key) return false;
    seen_.insert(place, key);
    return true;
  }

  Status copy_file(const String& path, const Mapping& module, bool is_program, SymbolFile& file) {
    CR_ASSIGN(const FileStatus status, status_of(path));
    if (!S_ISREG(status.st_mode)) return failure("not a file");
    CR_ASSIGN(const Fd source, open_file(path, O_RDONLY | O_NONBLOCK));
    // A build id identifies a build on any host. Equal headers do not, so a file without a build id
    // must also have the mapped inode.
    const bool has_build_id = !text_of(file.identity).starts_with(ELFMAG);
    const bool same_inode = status.st_ino == module.inode;
    if (read_elf_identity(source.get(), 0) != file.identity || !(has_build_id || same_inode)) {
      return failure("another build");
    }
    CR_ASSIGN(SectionSelection chosen, select_sections(source.get(), status.st_size, is_program));
    if (!chosen.has_symbols && !is_program) return {};
    file.has_debug_info = chosen.has_debug_info;
    CR_ASSIGN(const uint64_t base, reserve(chosen.file_size, chosen.extents));
    for (const Range extent : chosen.extents) {
      CR_TRY(check(sys(SYS_lseek, staging_, base + extent.start, SEEK_SET), "cannot seek"));
      for (uint64_t at = extent.start; at < extent.end;) {
        if (sys(SYS_sendfile, staging_, source.get(), &at, extent.end - at) <= 0) {
          return failure("cannot copy");
        }
      }
    }
    keep(file, {chosen.file_size, std::move(chosen.extents), staging_, base});
    return {};
  }

  Status copy_from_previous_image(SymbolFile& file) {
    if (!std::exchange(tried_previous_, true)) {
      CR_ASSIGN(previous_, ImageReader::open(capture_.snapshot.context.image));
      CR_ASSIGN(Snapshot snapshot, read_snapshot(*previous_));
      previous_files_ = std::move(snapshot.symbols);
    }
    for (const SymbolFile& old : previous_files_) {
      if (old.name != file.name || old.identity != file.identity) continue;
      if (old.content == kNoContent || old.content > previous_->content_count()) continue;
      const uint64_t size = previous_->info(old.content).size;
      Vector<Range> extents = previous_->extents(old.content);
      CR_ASSIGN(const uint64_t base, reserve(size, extents));
      CR_TRY(previous_->copy_to(old.content, staging_, base, file.name));
      file.has_debug_info = old.has_debug_info;
      keep(file, {size, std::move(extents), staging_, base});
      break;
    }
    return {};
  }

  // Reserves room for a copy in the staging file, and returns its offset.
  Result<uint64_t> reserve(uint64_t size, std::span<const Range> extents) {
    uint64_t bytes = 0;
    for (const Range extent : extents) bytes += extent.size();
    if (size > kLargestFile || bytes > budget_) return failure("too large");
    const uint64_t end = round_up(staged_ + size, kPageSize);
    CR_TRY(check(sys(SYS_ftruncate, staging_, end), "no room"));
    budget_ -= bytes;
    return std::exchange(staged_, end);
  }

  void keep(SymbolFile& file, ContentSource source) {
    file.content = capture_.image.add(std::move(source));
    files_.push_back(file);
  }

  CaptureContext& capture_;
  // A memfd with copies of the selected parts. The ImageWriter reads the copies, so that a file
  // that changes in the meantime cannot fail the checkpoint.
  int staging_;
  uint64_t staged_ = 0;
  uint64_t budget_ = kMaxSymbolBytes;
  Vector<String> seen_;  // Sorted.
  Vector<SymbolFile> files_;
  bool tried_previous_ = false;
  std::optional<ImageReader> previous_;
  Vector<SymbolFile> previous_files_;
};

}  // namespace

Bytes elf_identity(ByteView first_page) {
  const auto header = value_at<Elf64_Ehdr>(first_page, 0);
  if (!header || !text_of(first_page).starts_with(ELFMAG) ||
      header->e_ident[EI_CLASS] != ELFCLASS64) {
    return {};
  }
  uint64_t end = sizeof *header;
  for (uint64_t i = 0; i < header->e_phnum; i++) {
    const uint64_t at = header->e_phoff + i * sizeof(Elf64_Phdr);
    const auto segment = value_at<Elf64_Phdr>(first_page, at);
    if (!segment) break;
    end = std::max(end, at + sizeof *segment);
    const ByteView id =
        segment->p_type == PT_NOTE ? find_build_id(first_page, *segment) : ByteView();
    if (!id.empty()) return {id.begin(), id.end()};
  }
  return {first_page.data(), first_page.data() + end};
}

Bytes read_elf_identity(int fd, uint64_t offset) {
  Bytes page(kPageSize);
  page.resize(read_at(fd, page, offset, "").value_or(0));
  return elf_identity(page);
}

bool is_runtime_library(Text path) { return base_name(path).starts_with("libckpt.so"); }

Vector<const Mapping*> find_modules(const Process& process) {
  Vector<const Mapping*> modules;
  const Mapping* first = nullptr;
  for (const Mapping& mapping : process.mappings) {
    if (mapping.name.empty() || mapping.shared) continue;
    if (mapping.offset == 0 && mapping.backing != Backing::kAnonymous) first = &mapping;
    if (first != nullptr && first->name == mapping.name && (mapping.protection & PROT_EXEC) != 0) {
      modules.push_back(std::exchange(first, nullptr));
    }
  }
  return modules;
}

Result<Vector<SymbolFile>> capture_symbols(CaptureContext& capture) {
  Fd staging(sys(SYS_memfd_create, "ckpt-symbols", MFD_CLOEXEC));
  if (!staging.valid()) return Vector<SymbolFile>();
  SymbolCollector collector(capture, staging.get());
  capture.held.push_back(std::move(staging));
  // Programs go before libraries, so that libraries cannot use up the size budget.
  for (const bool programs : {true, false}) {
    for (size_t i = 0; i < capture.processes.size(); i++) {
      const Process& process = capture.snapshot.processes[i];
      for (const Mapping* module : find_modules(process)) {
        const bool is_ours = module->backing == Backing::kVdso || is_runtime_library(module->name);
        if (!is_ours && (module->name == process.program) == programs) {
          collector.collect(*module, capture.processes[i], programs);
        }
      }
    }
  }
  return collector.take();
}

}  // namespace cr
