#include "cli/analysis/module.h"

#include <algorithm>

namespace cr {
namespace {

std::optional<Module> read_module(SavedMemory& memory, const Mapping& first) {
  const uint64_t start = first.range.start;
  Module module{first.name, elf_identity(memory.read_bytes(start, kPageSize)), first.range};
  const auto file = memory.read<Elf64_Ehdr>(start);
  if (module.identity.empty() || !file) return std::nullopt;
  constexpr uint64_t kMaxHeaders = 256;
  for (uint64_t i = 0; i < std::min<uint64_t>(file->e_phnum, kMaxHeaders); i++) {
    const auto header = memory.read<Elf64_Phdr>(start + file->e_phoff + i * sizeof(Elf64_Phdr));
    if (!header) return std::nullopt;
    module.headers.push_back(*header);
  }
  const Elf64_Phdr* lowest = module.header(PT_LOAD);
  if (lowest == nullptr) return std::nullopt;
  module.bias = start - (lowest->p_vaddr - lowest->p_offset);
  for (const Elf64_Phdr& header : module.headers) {
    const uint64_t end = round_up(module.bias + header.p_vaddr + header.p_memsz, kPageSize);
    if (header.p_type == PT_LOAD) module.range.end = std::max(module.range.end, end);
  }
  return module;
}

}  // namespace

const Elf64_Phdr* Module::header(uint32_t type) const {
  const auto found = std::ranges::find(headers, type, &Elf64_Phdr::p_type);
  return found == headers.end() ? nullptr : &*found;
}

const SymbolFile* Module::symbol_file(const Snapshot& snapshot) const {
  for (const SymbolFile& file : snapshot.symbols) {
    if (file.name == name && file.identity == identity) return &file;
  }
  return nullptr;
}

bool Module::is_on_disk() const {
  if (!S_ISREG(status_of(name).value_or({}).st_mode)) return false;
  const Result<Fd> file = open_file(name, O_RDONLY | O_NONBLOCK);
  return file.ok() && read_elf_identity(file->get(), 0) == identity;
}

Vector<Module> read_modules(SavedMemory& memory) {
  Vector<Module> modules;
  for (const Mapping* first : find_modules(memory.process)) {
    if (auto module = read_module(memory, *first)) modules.push_back(std::move(*module));
  }
  return modules;
}

const Module* module_at(std::span<const Module> modules, uint64_t address) {
  const auto after = std::partition_point(modules.begin(), modules.end(), [&](const Module& each) {
    return each.range.start <= address;
  });
  return after != modules.begin() && after[-1].range.contains(address) ? &after[-1] : nullptr;
}

}  // namespace cr
