// Tells whether LD_PRELOAD can load the runtime into a program. That takes a program which is
// linked dynamically with glibc for this machine, and which gains no privileges when it starts.
// These functions use only the stack, so a child of vfork() may call them.
#pragma once

#include <elf.h>

#include <cstdint>
#include "ckpt/base/containers.h"

namespace cr {

enum class Linkage : uint8_t {
  kGlibc,   // Names a dynamic linker other than musl's.
  kStatic,  // Names no dynamic linker.
  kMusl,
  kDynamicLinker,  // Names none either, but honours LD_PRELOAD in the program that it is given.
  kOtherMachine,   // 32-bit, or for another processor.
};

// These programs get the runtime from the tracer instead.
constexpr bool needs_injection(Linkage linkage) {
  return linkage == Linkage::kStatic || linkage == Linkage::kMusl;
}

// `header` is the ELF header of the file that `fd` is open on.
Linkage read_linkage(int fd, const Elf64_Ehdr& header);

// The properties of a program file that can give a process privileges.
struct ProgramPrivileges {
  uint32_t mode = 0;  // As in stat(), with the set-uid and set-gid bits.
  bool has_file_capabilities = false;

  // Whether the dynamic linker may ignore LD_PRELOAD if the calling process starts the program. It
  // also does so when the caller's real and effective ids differ.
  bool may_disable_preload() const;
};

// A file that cannot be examined is reported as having no privileges.
ProgramPrivileges read_privileges(int fd);
ProgramPrivileges read_privileges(const char* path);

// Whether the path names Apptainer or Singularity.
bool is_container_launcher(Text program);

}  // namespace cr
