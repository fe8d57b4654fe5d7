#include "runtime/wrappers/program_kind.h"

#include <elf.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "ckpt/sys/file.h"
#include "ckpt/sys/stack_text.h"

namespace cr {
namespace {

// The kernel's limits on scripts.
constexpr int kMostInterpreters = 5;
constexpr size_t kFirstLineSize = 256;

constexpr size_t kSegmentsToRead = 8;

bool is_executable_file(int directory, const char* path) {
  FileStatus status{};
  return sys(SYS_newfstatat, directory, path, &status, 0) == 0 && S_ISREG(status.st_mode) &&
         (status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)) != 0;
}

bool gains_privilege(int fd) {
  FileStatus status{};
  sys(SYS_fstat, fd, &status);
  return (status.st_mode & (S_ISUID | S_ISGID)) != 0 ||
         sys(SYS_fgetxattr, fd, "security.capability", nullptr, 0) > 0 ||
         sys(SYS_getuid) != sys(SYS_geteuid) || sys(SYS_getgid) != sys(SYS_getegid);
}

ProgramKind kind_of_elf(int fd, const Elf64_Ehdr& header) {
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != kElfMachine) {
    return ProgramKind::kForeign;
  }
  Elf64_Phdr segments[kSegmentsToRead];
  for (size_t first = 0; first < header.e_phnum; first += kSegmentsToRead) {
    const size_t count = std::min(kSegmentsToRead, header.e_phnum - first);
    const size_t size = count * sizeof *segments;
    const uint64_t offset = header.e_phoff + first * sizeof *segments;
    if (sys(SYS_pread64, fd, segments, size, offset) != static_cast<long>(size)) break;
    for (const Elf64_Phdr& segment : std::span(segments, count)) {
      if (segment.p_type != PT_INTERP) continue;
      char loader[kFirstLineSize] = {};
      sys(SYS_pread64, fd, loader, sizeof loader - 1, segment.p_offset);
      if (std::strstr(loader, "ld-musl") != nullptr) return ProgramKind::kForeign;
      return gains_privilege(fd) ? ProgramKind::kClosed : ProgramKind::kEnterable;
    }
  }
  return ProgramKind::kClosed;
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
  for (int depth = 0; depth <= kMostInterpreters; depth++) {
    // First, since opening a FIFO or a device has effects.
    if (!is_executable_file(directory, path)) return ProgramKind::kMissing;
    const Fd file(sys(SYS_openat, directory, path, O_RDONLY | O_CLOEXEC));
    std::memset(start, 0, sizeof start);
    if (sys(SYS_pread64, file.get(), start, kFirstLineSize, 0) <= 0) break;
    if (std::memcmp(start, ELFMAG, SELFMAG) == 0) {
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
  return ProgramKind::kClosed;
}

ProgramKind kind_of_command(const char* name) {
  if (std::strchr(name, '/') != nullptr) return kind_of_program(AT_FDCWD, name);
  for (SearchPath path; !path.is_at_end();) {
    StackText<PATH_MAX / 4> candidate;  // The caller may be a thread with the smallest stack.
    candidate.add(path.take_directory()).add("/").add(name);
    if (candidate.full()) return ProgramKind::kClosed;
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
