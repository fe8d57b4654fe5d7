#include "runtime/startup/x86_64/save_area.h"

#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "ckpt/state/cpu/x86_64/cpu_frame.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/futex.h"
#include "restart/memory/x86_64/lazy_binding.h"
#include "runtime/core/wrapped_function.h"

namespace cr {
namespace {

bool may_have_bug(Environment environment) {
  const Text tunables = find_variable(environment, "GLIBC_TUNABLES").value_or("");
  return tunables.find("-XSAVEC") != Text::npos && glibc_minor_version() >= 39 &&
         glibc_minor_version() <= 41;
}

// The sizes lie in memory that the dynamic linker has made read-only by now.
void widen(Range code) {
  const ByteView bytes(pointer_to(code.start), code.size());
  Vector<uint64_t> protected_pages;
  visit_save_area_sizes(code.start, bytes, [&](uint64_t variable) {
    const uint64_t page = round_down(variable, kPageSize);
    if (!can_store_to(page) && sys(SYS_mprotect, page, kPageSize, PROT_READ | PROT_WRITE) == 0)
      protected_pages.push_back(page);
    if (forced("small-xsave-area")) *pointer_to<uint64_t>(variable) = kFirstComponentOffset;
  });
  const auto memory = [](uint64_t address) {
    return std::span(pointer_to(address), can_store_to(address) ? sizeof(uint64_t) : 0);
  };
  widen_lazy_binding(code.start, bytes, memory, host_vector_layout());
  for (const uint64_t page : protected_pages) sys(SYS_mprotect, page, kPageSize, PROT_READ);
}

}  // namespace

void repair_lazy_binding(Environment environment) {
  if (!may_have_bug(environment) && !forced("small-xsave-area")) return;
  const uint64_t base = getauxval(AT_BASE);
  if (base == 0) return;  // The dynamic linker was itself started as the program.
  const auto& header = *pointer_to<ElfW(Ehdr)>(base);
  for (const ElfW(Phdr) & segment :
       std::span(pointer_to<ElfW(Phdr)>(base + header.e_phoff), header.e_phnum)) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0)
      widen({base + segment.p_vaddr, base + segment.p_vaddr + segment.p_filesz});
  }
}

}  // namespace cr
