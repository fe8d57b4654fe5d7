#include "cli/host/program.h"

#include <gelf.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>

#include "ckpt/protocol/tracing.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/preload.h"
#include "cli/analysis/elf_handle.h"

namespace cr {
namespace {

constexpr int kMaxInterpreters = 5;  // The kernel's limit on scripts that name scripts.

Error cannot_run(int code, Text what) {
  Error error = system_failure(-code, "cannot run ", what);
  error.exit_status = code == ENOENT || code == ENOTDIR ? kExitNotFound : kExitCannotRun;
  return error;
}

// 0, or the errno that exec would give.
int why_not_executable(const String& path) {
  const Result<FileStatus> status = status_of(path);
  if (!status.ok()) return status.error().code;
  if (S_ISDIR(status->st_mode)) return EISDIR;
  return S_ISREG(status->st_mode) && access(path.c_str(), X_OK) == 0 ? 0 : EACCES;
}

Error unsupported_program(Text what, Text cause, Text advice) {
  return failure(what, " is ", cause, ", so it cannot be checkpointed; ", advice);
}

// The dynamic linker ignores LD_PRELOAD in a program that gains privileges.
Status check_privileges(const String& path, Text what) {
  constexpr Text kAdvice = "run a copy that has no such privilege";
  const ProgramPrivileges privileges = read_privileges(path.c_str());
  if ((privileges.mode & S_ISUID) != 0) return unsupported_program(what, "set-uid", kAdvice);
  if ((privileges.mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP)) {
    return unsupported_program(what, "set-gid", kAdvice);
  }
  if (getuid() != 0 && privileges.has_file_capabilities) {
    return unsupported_program(what, "given file capabilities, like a set-uid program", kAdvice);
  }
  return {};
}

Result<bool> check_elf(int fd, const String& path, Text what) {
  const auto elf = begin_elf(fd, ELF_C_READ);
  GElf_Ehdr header{};
  if (gelf_getehdr(elf.get(), &header) == nullptr) return cannot_run(ENOEXEC, what);
  if (gelf_getclass(elf.get()) == ELFCLASS32) {
    return unsupported_program(what, "a 32-bit program", "build it for x86-64");
  }
  if (header.e_machine != EM_X86_64 || (header.e_type != ET_EXEC && header.e_type != ET_DYN)) {
    return cannot_run(ENOEXEC, what);
  }
  CR_TRY(check_privileges(path, what));
  const Linkage linkage = read_linkage(fd, header);
  if (!needs_injection(linkage)) return false;
  const Status allowed = probe_tracing();
  if (allowed.ok()) return true;
  return failure(what, " is ", linkage == Linkage::kMusl ? "linked with musl" : "statically linked",
                 ", so ckpt must trace it, but ", allowed.error().message,
                 ", or link it dynamically with glibc");
}

Result<bool> check_file(const String& path, const String& what, int depth) {
  if (const int code = why_not_executable(path)) return cannot_run(code, what);
  if (depth > kMaxInterpreters) return cannot_run(ELOOP, what);
  const Result<Fd> file = open_file(path, O_RDONLY);
  if (!file.ok()) {
    CR_TRY(check_privileges(path, what));
    return unsupported_program(what, "not readable", "ask its owner for read permission");
  }
  uint8_t bytes[256];
  CR_ASSIGN(const size_t size, read_at(file->get(), bytes, 0, path));
  Text start = text_of({bytes, size});
  if (start.starts_with(ELFMAG)) return check_elf(file->get(), path, what);
  Text line = take_until(start, '\n');
  if (line.find('\0') != Text::npos) return cannot_run(ENOEXEC, what);
  if (!line.starts_with("#!")) return false;

  line.remove_prefix(2);
  // The kernel treats a carriage return as part of the last word. An interpreter may accept that in
  // an option, but neither the kernel nor env finds a program by such a name.
  Text words = trim(line);
  if (base_name(take_word(words)) == "env" && !trim(words).starts_with('-')) take_word(words);
  if (line.ends_with('\r') && trim(words).empty()) {
    return Error{.message = cat("cannot run ", what,
                                ": its lines end in CRLF, as on Windows; convert it with dos2unix"),
                 .code = ENOENT,
                 .exit_status = kExitNotFound};
  }
  String interpreter(take_word(line));
  if (interpreter.empty()) return false;
  // env only looks up the real interpreter, so check that interpreter instead.
  const Text named = take_word(line);
  if (base_name(interpreter) == "env" && !named.starts_with('-')) {
    interpreter = find_program(String(named)).value_or(interpreter);
  }
  return check_file(interpreter, cat(quote(interpreter), " (the interpreter of ", quote(path), ")"),
                    depth + 1);
}

}  // namespace

Result<String> find_program(const String& name) {
  if (name.find('/') != String::npos) {
    if (const int code = why_not_executable(name)) return cannot_run(code, quote(name));
    return name;
  }
  const char* variable = std::getenv("PATH");
  const String search = cat(variable != nullptr ? variable : "/usr/local/bin:/usr/bin:/bin", ':');
  String forbidden;
  for (Text rest = search; !rest.empty() && !name.empty();) {
    const Text directory = take_until(rest, ':');
    String path = cat(directory.empty() ? "." : directory, '/', name);
    const int code = why_not_executable(path);
    if (code == 0) return path;
    if (code == EACCES && forbidden.empty() && status_of(path).ok()) forbidden = path;
  }
  if (!forbidden.empty()) return cannot_run(EACCES, quote(forbidden));
  const bool is_here = why_not_executable(name) == 0;
  return Error{.message = cat("cannot run ", quote(name), ": not found on the PATH; ",
                              is_here ? cat("write ", quote(cat("./", name))) : "give its path"),
               .code = ENOENT,
               .exit_status = kExitNotFound};
}

Result<bool> check_program(const String& path) { return check_file(path, quote(path), 0); }

bool needs_library(const String& path, Text prefix) {
  const Fd file = open_file(path, O_RDONLY).value_or({});
  const auto elf = begin_elf(file.get(), ELF_C_READ);
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
    GElf_Shdr header{};
    if (gelf_getshdr(section, &header) == nullptr || header.sh_type != SHT_DYNAMIC) continue;
    Elf_Data* entries = elf_getdata(section, nullptr);
    GElf_Dyn entry{};
    for (int i = 0; gelf_getdyn(entries, i, &entry) != nullptr; i++) {
      if (entry.d_tag != DT_NEEDED) continue;
      const char* name = elf_strptr(elf.get(), header.sh_link, entry.d_un.d_val);
      if (name != nullptr && Text(name).starts_with(prefix)) return true;
    }
  }
  return false;
}

Error execute(const String& path, const Vector<String>& command) {
  const Vector<char*> arguments = c_strings(command);
  execvp(path.c_str(), arguments.data());
  const int code = errno;
  return cannot_run(code, quote(path));
}

}  // namespace cr
