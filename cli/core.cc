// ckpt core: turns one process of an image into a core file.
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "ckpt/base/function_ref.h"
#include "ckpt/sys/log.h"
#include "cli/core_file/core_file.h"
#include "cli/report/layout.h"
#include "cli/subcommand.h"

namespace cr {
namespace {

Result<const Process*> choose_process(const Snapshot& snapshot, const Arguments& arguments) {
  if (!arguments.has("pid") && arguments.has("rank")) {
    const auto found =
        std::ranges::find(snapshot.processes,
                          parse_signed(trim(arguments.last("rank"))).value_or(-1), &Process::rank);
    if (found != snapshot.processes.end()) return &*found;
  }
  if (!arguments.has("pid")) return snapshot.processes.data();
  const std::string& wanted = arguments.last("pid");
  for (const Process& process : snapshot.processes) {
    if (parse_signed(wanted) != process.pid) continue;
    if (process.zombie) return failure("process ", process.pid, " had ended, and has no memory");
    return &process;
  }
  return failure("the image has no process ", quote(wanted), "; `ckpt inspect` lists them");
}

// Creates the file atomically. Like the image, it is readable only by its owner.
Status write_private_file(const SavedJob& job, const String& path, FunctionRef<Status(int)> write) {
  if (const Result<FileStatus> old = status_of(path, AT_SYMLINK_NOFOLLOW); old.ok()) {
    if (names_open_file(path, job.image.fd(), AT_SYMLINK_NOFOLLOW)) {
      return failure(quote(path), " is the image itself; give -o another name");
    }
    if (!S_ISREG(old->st_mode)) return failure(quote(path), " is not a file; give -o another name");
  }
  String temporary = cat(directory_name(path), "/.ckpt-core-XXXXXX");
  Fd file(mkostemp(temporary.data(), O_CLOEXEC));
  if (!file.valid()) return system_failure(-errno, "cannot create ", quote(path));
  const AtScopeExit remove_if_left([&] { unlink(temporary.c_str()); });
  // Where the file system allows, the file has no name while it is written, so Ctrl-C leaves no
  // large temporary file behind.
  Fd nameless =
      open_file(String(directory_name(path)), O_RDWR | O_TMPFILE, S_IRUSR | S_IWUSR).value_or({});
  if (nameless.valid()) unlink(temporary.c_str());
  CR_TRY(write(nameless.valid() ? nameless.get() : file.get()));
  if (nameless.valid()) {
    CR_TRY(check(sys(SYS_linkat, AT_FDCWD, cat("/proc/self/fd/", nameless.get()).c_str(), AT_FDCWD,
                     temporary.c_str(), AT_SYMLINK_FOLLOW),
                 "cannot create ", quote(path)));
  }
  CR_TRY(check(file.close(), "cannot write ", quote(path)));
  return check(sys(SYS_rename, temporary.c_str(), path.c_str()), "cannot create ", quote(path));
}

// Returns the path of the program to give gdb. If the original is gone or has changed, rebuilds it
// from the image.
Result<String> provide_program(SavedMemory& memory, const String& core_path) {
  String program = memory.process.program;
  for (const Module& module : read_modules(memory)) {
    if (!module.name.starts_with('/') || module.is_on_disk()) continue;
    const SymbolFile* symbols = module.symbol_file(memory.job.snapshot);
    if (module.name != memory.process.program || symbols == nullptr) {
      log_warning(quote(module.name), " is gone or has changed, so gdb may misread its frames; ",
                  "`ckpt inspect --backtrace` does not need it");
      continue;
    }
    program = core_path + ".program";
    CR_TRY(write_private_file(memory.job, program, [&](int fd) {
      return write_rebuilt_program(memory, module, *symbols, fd, program);
    }));
    log_warning(quote(module.name), " is gone or has changed; ", quote(program),
                " stands in for it", symbols->has_debug_info ? "" : ", without debug information");
  }
  return program;
}

// Refuses to overwrite anything but a core file, so that a mistake after -o does not destroy an
// image or a program.
Status check_replaceable(const String& path) {
  const FileStatus status = status_of(path).value_or({});
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return {};
  CR_ASSIGN(const Fd file, open_file(path, O_RDONLY));
  Elf64_Ehdr header{};
  CR_TRY(read_at(file.get(), {reinterpret_cast<uint8_t*>(&header), sizeof header}, 0, path));
  if (text_of(header.e_ident).starts_with(ELFMAG) && header.e_type == ET_CORE) return {};
  return failure(quote(path), " exists and is not a core file; remove it, or give -o another name");
}

Result<int> core(const Arguments& arguments) {
  if (!arguments.has("output")) return failure("name the core file: ckpt core IMAGE -o FILE");
  const String path(arguments.last("output"));
  CR_TRY(check_replaceable(path));
  CR_ASSIGN(const SavedJob job, open_chosen_part(arguments, "IMAGE"));
  CR_ASSIGN(const Process* process, choose_process(job.snapshot, arguments));
  std::ignore =
      std::signal(SIGXFSZ, SIG_IGN);  // A file-size limit is then an error like any other.
  SavedMemory memory(job, *process);
  CR_TRY(write_private_file(job, path, [&](int fd) { return write_core(memory, fd, path); }));
  CR_ASSIGN(const String program, provide_program(memory, path));
  CR_TRY(print(cat("Wrote process ", process->pid, ". Open it with:\n  gdb ", quote(program), ' ',
                   quote(path), '\n')));
  return 0;
}

}  // namespace

Subcommand core_command() {
  using Form = Parameter::Form;
  return {"core",
          "Write an ELF core file for gdb",
          "  ckpt core sim.ckpt -o sim.core && gdb ./sim sim.core\n"
          "  ckpt core --pid 4712 tree.ckpt -o worker.core\n",
          {{Form::kValue, "output", "The core file to write", "FILE", 'o'},
           {Form::kValue, "pid", "Which process of a tree (default: the first)", "PID"},
           {Form::kValue, "rank", "Which MPI rank; with --pid, which node", "N"},
           {Form::kPositional, "IMAGE", "The image to read"}},
          core};
}

}  // namespace cr
