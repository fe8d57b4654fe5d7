#include "ckpt/sys/preload.h"

#include <algorithm>

#include "ckpt/sys/file.h"

namespace cr {
namespace {

constexpr const char* kCapabilityAttribute = "security.capability";
constexpr size_t kSegmentsPerRead = 8;

bool has_library_name(int fd, uint64_t dynamic_section) {
  Elf64_Dyn entries[16] = {};  // Linkers put DT_SONAME among the first.
  sys(SYS_pread64, fd, entries, sizeof entries, dynamic_section);
  const auto* end = std::ranges::find(entries, DT_NULL, &Elf64_Dyn::d_tag);
  return std::ranges::count(std::cbegin(entries), end, DT_SONAME, &Elf64_Dyn::d_tag) != 0;
}

}  // namespace

Linkage read_linkage(int fd, const Elf64_Ehdr& header) {
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != kElfMachine)
    return Linkage::kOtherMachine;
  Elf64_Phdr segments[kSegmentsPerRead];
  uint64_t dynamic_section = 0;
  for (size_t first = 0; first < header.e_phnum; first += kSegmentsPerRead) {
    const size_t count = std::min(kSegmentsPerRead, header.e_phnum - first);
    const size_t size = count * sizeof *segments;
    const uint64_t offset = header.e_phoff + first * sizeof *segments;
    if (sys(SYS_pread64, fd, segments, size, offset) != static_cast<long>(size)) break;
    for (const Elf64_Phdr& segment : std::span(segments, count)) {
      if (segment.p_type == PT_DYNAMIC) dynamic_section = segment.p_offset;
      if (segment.p_type != PT_INTERP) continue;
      char linker[256] = {};
      sys(SYS_pread64, fd, linker, sizeof linker - 1, segment.p_offset);
      return Text(linker).find("ld-musl") != Text::npos ? Linkage::kMusl : Linkage::kGlibc;
    }
  }
  return dynamic_section != 0 && has_library_name(fd, dynamic_section) ? Linkage::kDynamicLinker
                                                                       : Linkage::kStatic;
}

bool ProgramPrivileges::may_disable_preload() const {
  return (mode & (S_ISUID | S_ISGID)) != 0 || has_file_capabilities ||
         sys(SYS_getuid) != sys(SYS_geteuid) || sys(SYS_getgid) != sys(SYS_getegid);
}

ProgramPrivileges read_privileges(int fd) {
  FileStatus status{};
  sys(SYS_fstat, fd, &status);
  return {status.st_mode, sys(SYS_fgetxattr, fd, kCapabilityAttribute, nullptr, 0) > 0};
}

ProgramPrivileges read_privileges(const char* path) {
  FileStatus status{};
  sys(SYS_newfstatat, AT_FDCWD, path, &status, 0);
  return {status.st_mode, sys(SYS_getxattr, path, kCapabilityAttribute, nullptr, 0) > 0};
}

bool is_container_launcher(Text program) {
  return base_name(program) == "apptainer" || base_name(program) == "singularity";
}

}  // namespace cr
