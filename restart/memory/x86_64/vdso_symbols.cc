#include "restart/memory/x86_64/vdso_symbols.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "ckpt/base/x86_64/machine.h"
#include "restart/memory/load_struct.h"

namespace cr {
namespace {

constexpr uint64_t kMaxSymbols = 256;
constexpr uint64_t kLongestName = 128;

struct Segments {
  uint64_t base = 0;  // The address that the image was linked at.
  uint64_t loaded_size = 0;
  uint64_t dynamic = 0;
};

std::optional<Segments> read_segments(ByteView image) {
  const auto header = load_struct<Elf64_Ehdr>(image, 0);
  if (!header || std::memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 ||
      header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != kElfMachine) {
    return std::nullopt;
  }
  Segments segments;
  for (unsigned i = 0; i < header->e_phnum; i++) {
    const auto segment = load_struct<Elf64_Phdr>(image, header->e_phoff, i);
    if (!segment) return std::nullopt;
    if (segment->p_type == PT_DYNAMIC) segments.dynamic = segment->p_offset;
    if (segment->p_type != PT_LOAD) continue;
    if (segment->p_offset > image.size() || segment->p_filesz > image.size() - segment->p_offset)
      return std::nullopt;
    segments.base = segment->p_vaddr - segment->p_offset;
    segments.loaded_size = std::max(segments.loaded_size, segment->p_offset + segment->p_filesz);
  }
  if (segments.dynamic == 0) return std::nullopt;
  return segments;
}

struct Tables {
  uint64_t symbols = 0;
  uint64_t names = 0;
  uint64_t count = 0;
};

std::optional<Tables> read_tables(ByteView image, const Segments& segments) {
  Tables tables;
  std::optional<Elf64_Word> count;
  for (uint64_t i = 0;; i++) {
    const auto entry = load_struct<Elf64_Dyn>(image, segments.dynamic, i);
    if (!entry) return std::nullopt;
    if (entry->d_tag == DT_NULL) break;
    const uint64_t offset = entry->d_un.d_ptr - segments.base;
    if (entry->d_tag == DT_SYMTAB) tables.symbols = offset;
    if (entry->d_tag == DT_STRTAB) tables.names = offset;
    if (entry->d_tag == DT_HASH) count = load_struct<Elf64_Word>(image, offset, 1);
  }
  // Only DT_HASH gives the number of symbols. Without it, rely on linkers putting the string table
  // right after the symbol table.
  tables.count = count ? *count : (tables.names - tables.symbols) / sizeof(Elf64_Sym);
  if (tables.symbols == 0 || tables.names == 0 || tables.names > image.size() ||
      tables.count > kMaxSymbols)
    return std::nullopt;
  return tables;
}

}  // namespace

std::optional<VdsoSymbols> read_vdso_symbols(ByteView image) {
  const auto segments = read_segments(image);
  if (!segments) return std::nullopt;
  const auto tables = read_tables(image, *segments);
  if (!tables) return std::nullopt;
  const Text names = text_of(image.subspan(tables->names));

  VdsoSymbols result{.loaded_size = segments->loaded_size};
  for (uint64_t i = 0; i < tables->count; i++) {
    const auto symbol = load_struct<Elf64_Sym>(image, tables->symbols, i);
    if (!symbol || symbol->st_name >= names.size()) return std::nullopt;
    if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_shndx == SHN_UNDEF) continue;
    Text rest = names.substr(symbol->st_name, kLongestName);
    VdsoFunction function{take_until(rest, '\0'), symbol->st_value - segments->base};
    if (function.offset >= result.loaded_size) return std::nullopt;
    if (constexpr Text kPrefix = "__vdso_"; function.name.starts_with(kPrefix))
      function.name.remove_prefix(kPrefix.size());
    result.functions.push_back(function);
  }
  std::ranges::sort(result.functions, {}, &VdsoFunction::offset);
  const auto is_alias = [](const VdsoFunction& a, const VdsoFunction& b) {
    return a.offset == b.offset;
  };
  result.functions.erase(std::unique(result.functions.begin(), result.functions.end(), is_alias),
                         result.functions.end());
  return result;
}

}  // namespace cr
