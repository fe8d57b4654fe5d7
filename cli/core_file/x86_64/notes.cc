// Builds the notes of an x86-64 core file, in the same layout as the kernel's.
#include <sys/procfs.h>
#include <sys/user.h>

#include <algorithm>
#include <cstring>

#include "ckpt/sys/clock.h"
#include "cli/analysis/x86_64/registers.h"
#include "cli/core_file/core_file.h"

namespace cr {
namespace {

template <class T>
ByteView bytes_in(const T& value) {
  return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

void append_bytes(Bytes& to, ByteView bytes) { to.insert(to.end(), bytes.begin(), bytes.end()); }

void add_note(Bytes& notes, Text owner, uint32_t type, ByteView body) {
  const Elf64_Nhdr header{static_cast<uint32_t>(owner.size() + 1),
                          static_cast<uint32_t>(body.size()), type};
  append_bytes(notes, bytes_in(header));
  append_bytes(notes, bytes_of(owner));
  notes.resize(round_up(notes.size() + 1, 4));
  append_bytes(notes, body);
  notes.resize(round_up(notes.size(), 4));
}

user_regs_struct in_ptrace_order(const Registers& registers,
                                 const ThreadRegistrations& registrations) {
  const auto& saved = registers.general;
  constexpr uint64_t kUserCode = 0x33;
  constexpr uint64_t kUserStack = 0x2b;
  // clang-format off
  return {.r15 = saved[REG_R15], .r14 = saved[REG_R14], .r13 = saved[REG_R13],
          .r12 = saved[REG_R12], .rbp = saved[REG_RBP], .rbx = saved[REG_RBX],
          .r11 = saved[REG_R11], .r10 = saved[REG_R10], .r9 = saved[REG_R9],
          .r8 = saved[REG_R8], .rax = saved[REG_RAX], .rcx = saved[REG_RCX],
          .rdx = saved[REG_RDX], .rsi = saved[REG_RSI], .rdi = saved[REG_RDI],
          .orig_rax = UINT64_MAX, .rip = saved[REG_RIP], .cs = kUserCode,
          .eflags = saved[REG_EFL], .rsp = saved[REG_RSP], .ss = kUserStack,
          .fs_base = registrations.thread_pointer, .gs_base = registrations.second_pointer};
  // clang-format on
}

elf_prstatus thread_status(const Process& process, const Thread& thread,
                           const Registers& registers) {
  elf_prstatus status{};
  status.pr_sighold = registers.blocked_signals;
  status.pr_pid = thread.tid;
  status.pr_ppid = process.parent;
  status.pr_pgrp = process.group;
  status.pr_sid = process.session;
  status.pr_utime = {thread.cpu_time / kSecond, thread.cpu_time % kSecond / kMicrosecond};
  status.pr_fpvalid = 1;
  const user_regs_struct ordered = in_ptrace_order(registers, thread.registrations);
  static_assert(sizeof ordered == sizeof status.pr_reg);
  std::memcpy(status.pr_reg, &ordered, sizeof ordered);
  return status;
}

// Debuggers know the XSAVE area only in Intel's layout and at its exact sizes. Other makers share
// that layout up to AVX, so the area is cut off after the last part that is known to be in Intel's
// layout.
void add_vector_notes(Bytes& notes, SavedMemory& memory, uint64_t address) {
  constexpr uint64_t kSoftwareBytesAt = 464;
  constexpr uint64_t kLegacySize = 512;
  struct Layout {
    uint64_t features, size;
  };
  constexpr std::array<Layout, 2> kKnown = {{{0xe7, 2688}, {0x07, 832}}};  // AVX-512, AVX.

  add_note(notes, "CORE", NT_FPREGSET, memory.read_bytes(address, kLegacySize));
  const auto saved = memory.read<_fpx_sw_bytes>(address + kSoftwareBytesAt);
  if (!saved || saved->magic1 != FP_XSTATE_MAGIC1) return;
  for (const auto [features, size] : kKnown) {
    if ((saved->xstate_bv & features) != features || saved->xstate_size < size) continue;
    Bytes area = memory.read_bytes(address, size);
    if (area.empty()) return;
    const uint64_t in_use = memory.read<uint64_t>(address + kLegacySize).value_or(0) & features;
    std::memset(&area[kSoftwareBytesAt], 0, kLegacySize - kSoftwareBytesAt);
    std::memcpy(&area[kSoftwareBytesAt], &features, sizeof features);
    std::memcpy(&area[kLegacySize], &in_use, sizeof in_use);
    return add_note(notes, "LINUX", NT_X86_XSTATE, area);
  }
}

elf_prpsinfo process_summary(SavedMemory& memory) {
  const Process& process = memory.process;
  elf_prpsinfo summary{};
  summary.pr_sname = 'R';
  summary.pr_pid = process.pid;
  summary.pr_ppid = process.parent;
  summary.pr_pgrp = process.group;
  summary.pr_sid = process.session;
  const Range arguments = process.bounds.arguments;
  String line(text_of(memory.read_bytes(arguments.start, std::min(arguments.size(), kKiB))));
  std::replace(line.begin(), line.end(), '\0', ' ');
  // gdb prints these two fields without escaping them.
  printable(process.name).copy(summary.pr_fname, sizeof summary.pr_fname - 1);
  printable(trim(line)).copy(summary.pr_psargs, sizeof summary.pr_psargs - 1);
  return summary;
}

Bytes mapped_files(const Process& process) {
  Vector<uint64_t> words = {0, kPageSize};  // The count and the unit of offsets.
  String names;
  for (const Mapping& mapping : process.mappings) {
    if (!mapping.name.starts_with('/') || mapping.backing == Backing::kMarker) continue;
    words[0]++;
    words.insert(words.end(), {mapping.range.start, mapping.range.end, mapping.offset / kPageSize});
    names += cat(mapping.name.c_str(), '\0');
  }
  Bytes body;
  for (const uint64_t word : words) append_bytes(body, bytes_in(word));
  append_bytes(body, bytes_of(names));
  return body;
}

}  // namespace

Result<Bytes> make_core_notes(SavedMemory& memory) {
  const Process& process = memory.process;
  Bytes notes;
  add_note(notes, "CORE", NT_PRPSINFO, bytes_in(process_summary(memory)));
  add_note(notes, "CORE", NT_AUXV, process.bounds.auxiliary_vector);
  add_note(notes, "CORE", NT_FILE, mapped_files(process));
  for (const Thread& thread : process.threads) {
    const std::optional<Registers> registers = read_registers(memory, thread);
    CR_TRY(memory.read_status());
    if (!registers) return failure("the image lacks the registers of thread ", thread.tid);
    add_note(notes, "CORE", NT_PRSTATUS, bytes_in(thread_status(process, thread, *registers)));
    add_vector_notes(notes, memory, registers->vector_state);
  }
  CR_TRY(memory.read_status());
  return notes;
}

}  // namespace cr
