#include "cli/mpi/mpi_library.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "ckpt/job/settings.h"
#include "ckpt/state/paths/path_utils.h"
#include "cli/host/program.h"

namespace cr {
namespace {

constexpr size_t kWordsToExamine = 16;

bool is_program(const String& path) {
  return S_ISREG(status_of(path).value_or({}).st_mode) && access(path.c_str(), X_OK) == 0;
}

// The dynamic linker knows best which libraries a program gets.
String list_libraries(const String& program) {
  Fd output;
  Fd write_end;
  if (!open_pipe(output, write_end).ok()) return {};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, write_end.get(), stream);
  const Vector<String> command = {"ldd", "--", program};
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, "ldd", &actions, nullptr, c_strings(command).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  write_end.close();
  if (error != 0) return {};
  String text;
  char piece[4096];
  for (ssize_t got = 0; (got = read(output.get(), piece, sizeof piece)) > 0;)
    text.append(piece, got);
  waitpid(child, nullptr, 0);
  return text;
}

std::optional<MpiFamily> family_of_launcher(const String& path) {
  if (path.empty() || !is_program(path)) return std::nullopt;
  const String real = real_path(path);
  for (const Text name : {"orterun", "prterun", "prte", "openmpi"}) {
    if (base_name(real).ends_with(name)) return MpiFamily::kOpenMpi;
  }
  if (is_program(cat(directory_name(real), "/mpiexec.hydra"))) return MpiFamily::kMpich;
  if (is_program(cat(directory_name(real), "/ompi_info"))) return MpiFamily::kOpenMpi;
  return std::nullopt;
}

}  // namespace

String find_on_path(const String& name) {
  const Result<String> found = find_program(name);
  if (found.ok()) return *found;
  return is_program(name) ? cat("./", name) : String();
}

std::optional<MpiLibrary> find_mpi_library(std::span<const String> command) {
  for (const String& word : command.first(std::min(command.size(), kWordsToExamine))) {
    const String program = find_on_path(word);
    if (program.empty()) continue;
    const String libraries = list_libraries(program);
    for (Text lines = libraries; !lines.empty();) {
      Text line = take_until(lines, '\n');
      const Text name = take_word(line);
      if (!name.starts_with("libmpi.so") && !name.starts_with("libmpich.so")) continue;
      take_word(line);
      const bool is_open_mpi = libraries.find("libopen-pal") != String::npos;
      return MpiLibrary{is_open_mpi ? MpiFamily::kOpenMpi : MpiFamily::kMpich,
                        String(take_word(line))};
    }
  }
  return std::nullopt;
}

Result<MpiLauncher> find_mpi_launcher(const std::optional<MpiLibrary>& library, Text plugin) {
  Vector<String> paths;
  if (library)
    paths.push_back(cat(directory_name(directory_name(real_path(library->path))), "/bin/mpiexec"));
  for (const char* name : {"mpiexec", "mpiexec.hydra", "mpiexec.mpich", "mpiexec.openmpi"})
    paths.push_back(find_on_path(name));
  Vector<MpiLauncher> found;
  for (const String& path : paths) {
    if (const std::optional<MpiFamily> family = family_of_launcher(path))
      found.push_back({*family, path});
  }
  if (found.empty()) return failure("there is no mpiexec on the PATH to start the ranks");
  const bool has_both =
      std::ranges::count(found, found[0].family, &MpiLauncher::family) != std::ssize(found);
  // A module puts its own mpiexec before those of the system.
  const bool is_chosen =
      !has_both || (plugin == "none" && !real_path(found[0].path).starts_with("/usr/bin/"));
  if (!library && is_chosen) return found[0];
  if (!library && plugin == "none") {
    return failure(
        "both MPICH and Open MPI are installed, and ckpt cannot tell which the program uses; ",
        "give srun --mpi=pmi2 for MPICH or --mpi=pmix for Open MPI");
  }
  const MpiFamily wanted = library                      ? library->family
                           : plugin.starts_with("pmix") ? MpiFamily::kOpenMpi
                                                        : MpiFamily::kMpich;
  const auto fitting = std::ranges::find(found, wanted, &MpiLauncher::family);
  if (fitting != found.end()) return *fitting;
  return failure("the mpiexec of the program's MPI library is not on the PATH");
}

}  // namespace cr
