#include "cli/analysis/function_names.h"

#include <cxxabi.h>
#include <gelf.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "cli/analysis/elf_handle.h"

namespace cr {
namespace {

void add_function(Vector<Function>& functions, const Module& module, const Elf64_Sym& symbol,
                  ByteView strings) {
  const unsigned type = ELF64_ST_TYPE(symbol.st_info);
  if ((type != STT_FUNC && type != STT_GNU_IFUNC) || symbol.st_shndx == SHN_UNDEF ||
      symbol.st_name >= strings.size()) {
    return;
  }
  constexpr size_t kLongestName = 4096;
  Text rest = text_of(strings).substr(symbol.st_name, kLongestName);
  Text versioned = take_until(rest, '\0');
  const uint64_t start = module.bias + symbol.st_value;
  functions.push_back({{start, start + symbol.st_size}, String(take_until(versioned, '@'))});
}

ByteView data_of(Elf_Scn* section) {
  const Elf_Data* data = elf_rawdata(section, nullptr);
  if (data == nullptr || data->d_buf == nullptr) return {};
  return {static_cast<const uint8_t*>(data->d_buf), data->d_size};
}

Status add_carried_symbols(Vector<Function>& functions, const SavedJob& job, const Module& module) {
  const SymbolFile* carried = module.symbol_file(job.snapshot);
  if (carried == nullptr) return {};
  CR_ASSIGN(const Fd file,
            checked_fd(sys(SYS_memfd_create, "symbols", 0), "cannot unpack symbols"));
  CR_TRY(unpack_symbol_file(job, *carried, file.get()));
  const ElfHandle elf = begin_elf(file.get(), ELF_C_READ_MMAP);
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr || header.sh_type != SHT_SYMTAB) continue;
    if (header.sh_size > job.image.info(carried->content).data_bytes) break;
    const ByteView strings = data_of(elf_getscn(elf.get(), header.sh_link));
    Elf_Data* table = elf_getdata(section, nullptr);
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(table, i, &symbol) != nullptr; i++) {
      add_function(functions, module, symbol, strings);
    }
    break;
  }
  return {};
}

// The dynamic section does not give the number of symbols, but its hash tables imply it.
uint64_t count_by_gnu_hash(SavedMemory& memory, uint64_t table) {
  struct Header {
    uint32_t buckets, first_hashed, filter_words, shift;
  };
  const auto header = memory.read<Header>(table);
  constexpr uint32_t kMax = 1 << 22;
  if (!header || header->buckets > kMax) return 0;
  const uint64_t buckets = table + sizeof *header + header->filter_words * sizeof(uint64_t);
  uint64_t last = 0;
  for (uint64_t i = 0; i < header->buckets; i++) {
    last = std::max<uint64_t>(last, memory.read<uint32_t>(buckets + 4 * i).value_or(0));
  }
  if (last < header->first_hashed) return header->first_hashed;
  // The lowest bit of a hash ends its chain.
  const uint64_t chains = buckets + 4 * (uint64_t{header->buckets} - header->first_hashed);
  while (last < kMax && memory.read<uint32_t>(chains + 4 * last).value_or(1) % 2 == 0) last++;
  return last + 1;
}

void add_dynamic_symbols(Vector<Function>& functions, SavedMemory& memory, const Module& module) {
  const Elf64_Phdr* dynamic = module.header(PT_DYNAMIC);
  if (dynamic == nullptr) return;
  std::map<int64_t, uint64_t> tags;
  for (uint64_t at = 0; at < std::min(dynamic->p_memsz, kMiB); at += sizeof(Elf64_Dyn)) {
    const auto entry = memory.read<Elf64_Dyn>(module.bias + dynamic->p_vaddr + at);
    if (!entry || entry->d_tag == DT_NULL) break;
    tags[entry->d_tag] = entry->d_un.d_val;
  }
  // glibc relocates the addresses in the dynamic section in place, unless the section is read-only,
  // as in the vDSO.
  const auto address = [&](int64_t tag) {
    return module.range.contains(tags[tag]) ? tags[tag] : tags[tag] + module.bias;
  };
  const uint64_t count = tags.contains(DT_GNU_HASH)
                             ? count_by_gnu_hash(memory, address(DT_GNU_HASH))
                             : memory.read<uint32_t>(address(DT_HASH) + 4).value_or(0);
  const Bytes strings = memory.read_bytes(address(DT_STRTAB), tags[DT_STRSZ]);
  const Bytes table = memory.read_bytes(address(DT_SYMTAB), count * sizeof(Elf64_Sym));
  const auto* symbols = reinterpret_cast<const Elf64_Sym*>(table.data());
  for (const Elf64_Sym& symbol : std::span(symbols, table.size() / sizeof(Elf64_Sym))) {
    add_function(functions, module, symbol, strings);
  }
}

}  // namespace

Result<FunctionNames> FunctionNames::read(SavedMemory& memory, const Module& module) {
  FunctionNames names;
  CR_TRY(add_carried_symbols(names.functions_, memory.job, module));
  if (names.functions_.empty()) add_dynamic_symbols(names.functions_, memory, module);
  std::erase_if(names.functions_, [](const Function& each) { return each.range.empty(); });
  // at() returns the last of several names for one function, so sort the plainest name last: read,
  // not __read.
  const auto order = [](const Function& each) {
    return std::tuple(each.range.start, ~each.symbol.find_first_not_of('_'), ~each.symbol.size());
  };
  std::sort(names.functions_.begin(), names.functions_.end(),
            [&](const Function& a, const Function& b) { return order(a) < order(b); });
  return names;
}

const Function* FunctionNames::at(uint64_t address) const {
  const auto after =
      std::partition_point(functions_.begin(), functions_.end(),
                           [&](const Function& each) { return each.range.start <= address; });
  return after != functions_.begin() && after[-1].range.contains(address) ? &after[-1] : nullptr;
}

String demangle(const String& symbol) {
  if (symbol.starts_with("_Z")) {
    const std::unique_ptr<char, void (*)(void*)> plain(
        abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
    return plain ? String(plain.get()) : symbol;
  }
  constexpr Text kInModule = "_MOD_";  // gfortran writes __module_MOD_procedure.
  const size_t split = symbol.find(kInModule, 2);
  if (!symbol.starts_with("__") || split == String::npos) return symbol;
  return cat(symbol.substr(2, split - 2), "::", symbol.substr(split + kInModule.size()));
}

}  // namespace cr
