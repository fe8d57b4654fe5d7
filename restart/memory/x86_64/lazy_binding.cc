#include "restart/memory/x86_64/lazy_binding.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "ckpt/state/cpu/x86_64/cpu_frame.h"
#include "ckpt/state/cpu/x86_64/cpuid.h"

namespace cr {
namespace {

// Since glibc 2.26, every trampoline that uses XSAVE begins with "and $-64, %rsp; sub SIZE(%rip),
// %rsp". The variable SIZE is private to glibc, so only this code shows where it is.
constexpr Text kPrologue = "\x48\x83\xe4\xc0\x48\x2b\x25";
constexpr uint64_t kAlignment = 64;
constexpr uint64_t kRoomForIntegerRegisters = 128;

uint64_t room_needed(const VectorLayout& layout) {
  uint64_t end = kFirstComponentOffset;
  for (const VectorComponent& part : layout.components) {
    const bool is_saved = (kTileDataState >> part.index & 1) == 0;
    if (is_saved) end = std::max<uint64_t>(end, part.offset + part.size);
  }
  return round_up(end, kAlignment) + kRoomForIntegerRegisters;
}

void raise_size(std::span<uint8_t> variable, uint64_t needed) {
  uint64_t size = 0;
  if (variable.size() < sizeof size) return;
  std::memcpy(&size, variable.data(), sizeof size);
  // Zero means that the job uses FXSAVE, whose size is fixed.
  if (size >= kFirstComponentOffset && size < needed)
    std::memcpy(variable.data(), &needed, sizeof needed);
}

}  // namespace

bool is_dynamic_linker_code(const Mapping& mapping) {
  const Text name = base_name(mapping.name);
  return mapping.backing == Backing::kCarried && mapping.protection == (PROT_READ | PROT_EXEC) &&
         (name.starts_with("ld-linux") || name.starts_with("ld-2.") || name.starts_with("ld.so"));
}

bool visit_save_area_sizes(uint64_t address, ByteView linker_code,
                           FunctionRef<void(uint64_t variable)> visit) {
  const Text code = text_of(linker_code);
  bool found = false;
  for (size_t at = code.find(kPrologue); at != Text::npos; at = code.find(kPrologue, at + 1)) {
    int32_t distance = 0;
    const size_t next = at + kPrologue.size() + sizeof distance;
    if (next > code.size()) break;
    std::memcpy(&distance, &code[at + kPrologue.size()], sizeof distance);
    visit(address + next + distance);
    found = true;
  }
  return found;
}

bool widen_lazy_binding(uint64_t address, ByteView linker_code, StagedMemory memory,
                        const VectorLayout& layout) {
  const uint64_t needed = room_needed(layout);
  return visit_save_area_sizes(address, linker_code,
                               [&](uint64_t variable) { raise_size(memory(variable), needed); });
}

}  // namespace cr
