#include "runtime/wrappers/exec/program_kind.h"

#include <elf.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <cstring>

#include "ckpt/base/stack_text.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/preload.h"

namespace cr {
namespace {

// The kernel's limits on scripts.
constexpr int kMaxInterpreters = 5;
constexpr size_t kFirstLineSize = 256;

bool is_executable_file(int directory, const char* path) {
  FileStatus status{};
  return sys(SYS_newfstatat, directory, path, &status, 0) == 0 && S_ISREG(status.st_mode) &&
         (status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)) != 0;
}

ProgramKind kind_of_elf(int fd, const Elf64_Ehdr& header) {
  const Linkage linkage = read_linkage(fd, header);
  if (linkage == Linkage::kOtherMachine) return ProgramKind::kIncompatible;
  const bool is_privileged = read_privileges(fd).may_disable_preload();
  if (linkage == Linkage::kMusl)
    return is_privileged ? ProgramKind::kIncompatible : ProgramKind::kDynamicTraced;
  if (is_privileged || linkage == Linkage::kDynamicLinker) return ProgramKind::kIgnoresPreload;
  return linkage == Linkage::kStatic ? ProgramKind::kStatic : ProgramKind::kLoadsRuntime;
}

// The directories of PATH. An empty entry, even the last, means the current one.
class SearchPath {
 public:
  SearchPath() {
    if (const char* path = std::getenv("PATH")) rest_ = path;
  }

  bool is_at_end() const { return is_at_end_; }

  Text take_directory() {
    is_at_end_ = rest_.find(':') == Text::npos;
    const Text directory = take_until(rest_, ':');
    return directory.empty() ? "." : directory;
  }

 private:
  Text rest_ = "/bin:/usr/bin";
  bool is_at_end_ = false;
};

}  // namespace

ProgramKind kind_of_program(int directory, const char* path) {
  char start[kFirstLineSize + 1];
  StackText<32> by_number;
  if (path == nullptr) return ProgramKind::kMissing;
  if (*path == '\0') path = by_number.add("/proc/self/fd/").add_number(directory).c_str();
  for (int depth = 0; depth <= kMaxInterpreters; depth++) {
    // Check before opening, because opening a FIFO or a device has side effects.
    if (!is_executable_file(directory, path)) return ProgramKind::kMissing;
    const Fd file(sys(SYS_openat, directory, path, O_RDONLY | O_CLOEXEC));
    std::memset(start, 0, sizeof start);
    if (sys(SYS_pread64, file.get(), start, kFirstLineSize, 0) <= 0) break;
    if (std::memcmp(start, ELFMAG, SELFMAG) == 0) {
      if (is_container_launcher(path)) return ProgramKind::kIncompatible;
      Elf64_Ehdr header;
      std::memcpy(&header, start, sizeof header);
      return kind_of_elf(file.get(), header);
    }
    if (std::memcmp(start, "#!", 2) != 0) break;
    char* interpreter = start + 2 + std::strspn(start + 2, " \t");
    interpreter[std::strcspn(interpreter, " \t\n")] = '\0';
    directory = AT_FDCWD;
    path = interpreter;
  }
  return ProgramKind::kIgnoresPreload;
}

ProgramKind kind_of_command(const char* name) {
  if (std::strchr(name, '/') != nullptr) return kind_of_program(AT_FDCWD, name);
  for (SearchPath path; !path.is_at_end();) {
    StackText<PATH_MAX / 4> candidate;  // The caller may be a thread with the smallest stack.
    candidate.add(path.take_directory()).add("/").add(name);
    if (candidate.full()) return ProgramKind::kIgnoresPreload;
    if (is_executable_file(AT_FDCWD, candidate.c_str()) &&
        sys(SYS_access, candidate.c_str(), X_OK) == 0) {
      return kind_of_program(AT_FDCWD, candidate.c_str());
    }
  }
  return ProgramKind::kMissing;
}

bool is_command_relative(const char* name) {
  if (std::strchr(name, '/') != nullptr) return name[0] != '/';
  for (SearchPath path; !path.is_at_end();) {
    if (!path.take_directory().starts_with('/')) return true;
  }
  return false;
}

}  // namespace cr
