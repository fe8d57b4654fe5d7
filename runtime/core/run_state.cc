#include "runtime/core/run_state.h"

#include <elf.h>
#include <sys/auxv.h>

#include <cstring>

#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/record/encoding.h"
#include "ckpt/sys/pages.h"
#include "runtime/core/job.h"
#include "runtime/core/program_link.h"

namespace cr {

namespace {

Range memory;
size_t encoded_size = 0;
uint64_t earlier_address = 0;
Range first_vdso;
Range kernel_vdso;

}  // namespace

Status adopt_run_state(const RunState& state) {
  const Bytes encoded = encode(state);
  // Ask for the address that the state had before the restart. The kernel would otherwise put it
  // far from the resumed process's other mappings, where it would need page tables of its own.
  CR_ASSIGN(Pages pages, Pages::map(encoded.size(), MAP_PRIVATE, earlier_address));
  std::memcpy(pages.data(), encoded.data(), encoded.size());
  // The old memory is unmapped last, since another thread may fork at any moment.
  const Range replaced = std::exchange(memory, pages.release());
  encoded_size = encoded.size();
  if (!replaced.empty()) sys(SYS_munmap, replaced.start, replaced.size());
  kernel_vdso = state.kernel_vdso;

  const JobContext& context = state.context;
  apply_diagnostics(context.settings);
  forward_problems_to(context.supervisor);
  job.membership = {.leader = state.leader,
                    .keeper = state.keeper,
                    .supervisor = context.supervisor,
                    .evict_on = context.settings.evict_on,
                    .save_on = context.settings.save_on,
                    .restart_count = context.restart_count,
                    .io_uring = context.settings.io_uring,
                    .spans_nodes = context.spans_nodes()};
  job.accepts_new_ids = context.settings.ids == IdPolicy::kNew;
  set_own_program(state.has_wrong_program_link ? Text(state.program) : Text());
  job.membership_entry = format_membership(job.membership);
  // Writing the same path again would give each process of a resumed job its own copy of the page.
  if (context.runtime_library != job.runtime_library) {
    job.runtime_library[context.runtime_library.copy(job.runtime_library,
                                                     sizeof job.runtime_library - 1)] = '\0';
  }
  return {};
}

Result<RunState> load_run_state() {
  return decode<RunState>({pointer_to(memory.start), encoded_size});
}

Range run_state_memory() { return memory; }

void forget_run_state() {
  earlier_address = std::exchange(memory, {}).start;
  encoded_size = 0;
}

bool is_in_vdso(uint64_t address) {
  return first_vdso.contains(address) || kernel_vdso.contains(address);
}

void note_first_vdso() {
  const uint64_t start = getauxval(AT_SYSINFO_EHDR);
  if (start == 0) return;
  // The range runs to the end of the last page, where a restart on another kernel puts code.
  const Elf64_Ehdr& header = *pointer_to<Elf64_Ehdr>(start);
  const uint64_t size = header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr);
  first_vdso = {start, start + round_up(size, kPageSize)};
}

}  // namespace cr
