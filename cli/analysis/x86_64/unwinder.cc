// Implements Unwinder for x86-64.
#include "cli/analysis/unwinder.h"

#include <libunwind-x86_64.h>

#include "cli/analysis/x86_64/registers.h"

// libunwind exports this for remote unwinders, but declares it in no public header.
extern "C" int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t, unw_word_t, unw_dyn_info_t*,
                                                  unw_proc_info_t*, int, void*);

namespace cr {
namespace {

struct UnwindContext {
  SavedMemory& memory;
  std::span<const Module> modules;
  Registers registers;
  // Unwind tables contain programs, and those of a crafted image could run for ever.
  uint64_t reads_left = 1000 * kMaxFrames;
};

// The start of .eh_frame_hdr as linkers write it. A sorted table of 8-byte entries follows.
struct UnwindIndex {
  std::array<uint8_t, 4> encodings;
  int32_t frames;
  uint32_t count;
};
// Version 1, and the DW_EH_PE encodings that give the layout of UnwindIndex and its table.
constexpr std::array<uint8_t, 4> kUsualEncodings = {1, 0x1b, 0x03, 0x3b};

int find_procedure(unw_addr_space_t space, unw_word_t address, unw_proc_info_t* found,
                   int need_unwind_info, void* argument) {
  UnwindContext& context = *static_cast<UnwindContext*>(argument);
  const Module* module = module_at(context.modules, address);
  const Elf64_Phdr* header = module != nullptr ? module->header(PT_GNU_EH_FRAME) : nullptr;
  if (header == nullptr) return -UNW_ENOINFO;
  const uint64_t start = module->bias + header->p_vaddr;
  const auto index = context.memory.read<UnwindIndex>(start);
  if (!index || index->encodings != kUsualEncodings) return -UNW_ENOINFO;
  unw_dyn_info_t table{};
  table.start_ip = module->range.start;
  table.end_ip = module->range.end;
  table.format = UNW_INFO_FORMAT_REMOTE_TABLE;
  table.u.rti = {.segbase = start, .table_len = index->count, .table_data = start + sizeof *index};
  return UNW_OBJ(dwarf_search_unwind_table)(space, address, &table, found, need_unwind_info,
                                            &context);
}

int access_memory(unw_addr_space_t /*space*/, unw_word_t address, unw_word_t* value, int write,
                  void* argument) {
  UnwindContext& context = *static_cast<UnwindContext*>(argument);
  if (write != 0 || context.reads_left == 0) return -UNW_EINVAL;
  context.reads_left--;
  const auto word = context.memory.read<uint64_t>(address);
  *value = word.value_or(0);
  return word ? 0 : -UNW_EINVAL;
}

int access_register(unw_addr_space_t /*space*/, unw_regnum_t number, unw_word_t* value, int write,
                    void* argument) {
  constexpr std::array kInDwarfOrder = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                        REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                        REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
  if (write != 0 || static_cast<size_t>(number) >= kInDwarfOrder.size()) return -UNW_EBADREG;
  *value = static_cast<UnwindContext*>(argument)->registers.general[kInDwarfOrder[number]];
  return 0;
}

}  // namespace

Unwinder::Unwinder(SavedMemory& memory, std::span<const Module> modules)
    : memory_(memory), modules_(modules) {
  unw_accessors_t accessors{};
  accessors.find_proc_info = find_procedure;
  accessors.put_unwind_info = [](auto...) {};
  accessors.get_dyn_info_list_addr = [](auto...) -> int { return -UNW_ENOINFO; };
  accessors.access_mem = access_memory;
  accessors.access_reg = access_register;
  accessors.access_fpreg = [](auto...) -> int { return -UNW_EBADREG; };
  space_ = unw_create_addr_space(&accessors, 0);
  if (space_ == nullptr) die("out of memory");
  unw_set_caching_policy(space_, UNW_CACHE_GLOBAL);
}

Unwinder::~Unwinder() { unw_destroy_addr_space(space_); }

Vector<CodeAddress> Unwinder::unwind(const Thread& thread) {
  const std::optional<Registers> registers = read_registers(memory_, thread);
  if (!registers) return {};
  UnwindContext context{memory_, modules_, *registers};
  Vector<CodeAddress> frames = {{registers->instruction_pointer(), false}};
  unw_cursor_t cursor;
  if (unw_init_remote(&cursor, space_, &context) < 0) return frames;
  while (frames.size() < kMaxFrames && unw_step(&cursor) > 0) {
    unw_word_t address = 0;
    if (unw_get_reg(&cursor, UNW_REG_IP, &address) < 0) break;
    if (memory_.mapping_at(address) == nullptr) break;
    // If the frame just left was a signal frame, this frame was interrupted and its address does
    // not follow a call.
    frames.push_back({address, unw_is_signal_frame(&cursor) <= 0});
  }
  return frames;
}

}  // namespace cr
