#include "runtime/startup/loaded_objects.h"

#include <link.h>

#include "ckpt/base/function_ref.h"
#include "ckpt/base/text.h"
#include "ckpt/sys/syscall.h"

namespace cr {
namespace {

using Visitor = FunctionRef<bool(const dl_phdr_info&)>;

bool is_library(Text path) { return base_name(path) == "libckpt.so"; }

// The program comes first. Stops when `visit` returns true.
void visit_objects(Visitor visit) {
  dl_iterate_phdr([](dl_phdr_info* object, size_t /*size*/,
                     void* visitor) { return (*static_cast<Visitor*>(visitor))(*object) ? 1 : 0; },
                  &visit);
}

bool lists_library(const ElfW(Dyn) * dynamic, uint64_t base) {
  uint64_t names = 0;
  for (const auto* entry = dynamic; entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag == DT_STRTAB) names = entry->d_un.d_ptr;
  }
  if (names < base) names += base;  // The dynamic linker relocates only a writable section.
  for (const auto* entry = dynamic; entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag == DT_NEEDED && is_library(pointer_to<char>(names + entry->d_un.d_val)))
      return true;
  }
  return false;
}

}  // namespace

Text loaded_library_path() {
  Text path;
  visit_objects([&](const dl_phdr_info& object) {
    if (is_library(object.dlpi_name)) path = object.dlpi_name;
    return !path.empty();
  });
  return path;
}

bool program_needs_library() {
  bool needed = false;
  visit_objects([&](const dl_phdr_info& program) {
    for (const ElfW(Phdr) & segment : std::span(program.dlpi_phdr, program.dlpi_phnum)) {
      if (segment.p_type != PT_DYNAMIC) continue;
      needed = lists_library(pointer_to<ElfW(Dyn)>(program.dlpi_addr + segment.p_vaddr),
                             program.dlpi_addr);
    }
    return true;
  });
  return needed;
}

}  // namespace cr
