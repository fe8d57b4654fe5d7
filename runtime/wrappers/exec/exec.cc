// Wrappers of the exec and posix_spawn functions. Inside glibc they call each other directly, so
// each needs its own wrapper.
#include <alloca.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdarg>

#include "runtime/core/program_link.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/wrappers/exec/start_program.h"

namespace cr {
namespace {

using Words = char* const*;

int execute(Lookup lookup, const char* program, Words arguments, Words environment) {
  program = resolve_program_link(program);
  const bool search = lookup == Lookup::kInPath;
  const auto next = search ? CR_NEXT(execvpe) : CR_NEXT(execve);
  return start_program(
      program,
      [&] { return search ? kind_of_command(program) : kind_of_program(AT_FDCWD, program); },
      environment, {},
      [&](const ProgramSetup& setup) { return next(program, arguments, setup.environment); });
}

enum class AfterArguments : uint8_t { kNothing, kEnvironment };

int execute_list(Lookup lookup, const char* program, const char* first, va_list rest,
                 AfterArguments after) {
  va_list counted;
  va_copy(counted, rest);
  size_t count = 0;
  for (const char* word = first; word != nullptr; word = va_arg(counted, const char*)) count++;
  va_end(counted);

  auto** arguments = static_cast<char**>(alloca((count + 1) * sizeof(char*)));
  arguments[0] = const_cast<char*>(first);
  for (size_t i = 1; i <= count; i++) arguments[i] = va_arg(rest, char*);
  return execute(lookup, program, arguments,
                 after == AfterArguments::kEnvironment ? va_arg(rest, Words) : environ);
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER int execve(const char* path, Words arguments, Words environment) {
  return execute(Lookup::kAsGiven, path, arguments, environment);
}

CR_WRAPPER int execv(const char* path, Words arguments) {
  return execute(Lookup::kAsGiven, path, arguments, environ);
}

CR_WRAPPER int execvpe(const char* name, Words arguments, Words environment) {
  return execute(Lookup::kInPath, name, arguments, environment);
}

CR_WRAPPER int execvp(const char* name, Words arguments) {
  return execute(Lookup::kInPath, name, arguments, environ);
}

CR_WRAPPER int execl(const char* path, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = execute_list(Lookup::kAsGiven, path, first, rest, AfterArguments::kNothing);
  va_end(rest);
  return result;
}

CR_WRAPPER int execle(const char* path, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result =
      execute_list(Lookup::kAsGiven, path, first, rest, AfterArguments::kEnvironment);
  va_end(rest);
  return result;
}

CR_WRAPPER int execlp(const char* name, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = execute_list(Lookup::kInPath, name, first, rest, AfterArguments::kNothing);
  va_end(rest);
  return result;
}

CR_WRAPPER int fexecve(int fd, Words arguments, Words environment) {
  return start_program(
      "a program by its descriptor", [&] { return kind_of_program(fd, ""); }, environment, {},
      [&](const ProgramSetup& setup) {
        return CR_NEXT(fexecve)(fd, arguments, setup.environment);
      });
}

CR_WRAPPER int execveat(int directory, const char* path, Words arguments, Words environment,
                        int flags) {
  return start_program(
      path, [&] { return kind_of_program(directory, path); }, environment, {},
      [&](const ProgramSetup& setup) {
        return with_errno(sys(SYS_execveat, directory, path, arguments, setup.environment, flags));
      });
}

CR_WRAPPER int posix_spawn(pid_t* pid, const char* path, const posix_spawn_file_actions_t* actions,
                           const posix_spawnattr_t* attributes, Words arguments,
                           Words environment) {
  return spawn(Lookup::kAsGiven, pid, path, actions, attributes, arguments, environment);
}

CR_WRAPPER int posix_spawnp(pid_t* pid, const char* name, const posix_spawn_file_actions_t* actions,
                            const posix_spawnattr_t* attributes, Words arguments,
                            Words environment) {
  return spawn(Lookup::kInPath, pid, name, actions, attributes, arguments, environment);
}
