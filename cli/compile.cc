// ckpt compile: runs a compiler or linker line with the runtime added. Only a line that links a
// program gets the runtime, and it is refused if that program would be static or 32-bit.
#include <algorithm>

#include "cli/host/program.h"
#include "cli/launch/installation.h"
#include "cli/subcommand.h"

namespace cr {
namespace {

bool has_any(const Vector<String>& line, std::initializer_list<Text> options) {
  return std::find_first_of(line.begin() + 1, line.end(), options.begin(), options.end()) !=
         line.end();
}

// A line such as `cc --version` names no file, and the compiler would try to link if the runtime
// were added.
bool has_input(const Vector<String>& line) {
  return std::any_of(line.begin() + 1, line.end(), [](const String& word) {
    return word == "-" || !word.starts_with('-') || word.starts_with("-l");
  });
}

bool is_bare_linker(Text program) {
  const Text name = base_name(program);
  return name == "ld" || name.starts_with("ld.") || name.ends_with("-ld");
}

bool is_build_tool(Text program) {
  const Text name = base_name(program);
  return name == "make" || name == "gmake" || name == "cmake" || name == "ninja" ||
         name == "configure";
}

Status add_runtime(Vector<String>& line) {
  // Only a program gets the runtime. A shared library uses the runtime of the program that loads
  // it.
  const bool is_program = !has_any(line, {"-shared", "-r"});
  if (is_program && has_any(line, {"-static", "--static", "-static-pie"})) {
    return failure("a statically linked program cannot be checkpointed, since the runtime wraps ",
                   "the shared C library; leave out -static (ckpt itself is linked statically)");
  }
  if (has_any(line, {"-m32", "-mx32"})) {
    return failure("a 32-bit program cannot be checkpointed; leave out -m32");
  }
  if (!is_program) return {};
  CR_ASSIGN(const String condor, installed_file("lib/libckpt_condor.a"));
  CR_ASSIGN(const String runtime, installed_file("lib/libckpt.a"));
  // An option such as `-x c` applies to all later files, so it must be cancelled before the
  // archives are added.
  const bool names_language = std::any_of(line.begin() + 1, line.end(), [](const String& word) {
    return word.starts_with("-x") && !word.starts_with("-xH");  // Not Intel's -xHost.
  });
  if (names_language && !is_bare_linker(line[0])) line.insert(line.end(), {"-x", "none"});
  // The line's own -lckpt would bring a second copy of the runtime.
  std::erase_if(line,
                [](const String& word) { return word == "-lckpt" || word == "-lckpt_condor"; });
  // Force the runtime to be linked. A line that names -lc itself would otherwise leave it out.
  line.insert(line.end(), {"-u", "ckpt_restart_count"});
  line.insert(line.end(), {condor, runtime, "-ldl", "-lpthread"});
  return {};
}

Result<int> compile(const Arguments& arguments) {
  Vector<String> line;
  for (const std::string& word : arguments.values.at("CC")) line.emplace_back(word);
  if (is_build_tool(line[0])) {
    return failure(quote(line[0]), " is not a compiler; give it one that adds the runtime, as in ",
                   "make CC='ckpt compile cc'");
  }
  CR_ASSIGN(const String compiler, find_program(line[0]));
  if (has_input(line)) {
    if (!has_any(line, {"-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"})) CR_TRY(add_runtime(line));
    CR_ASSIGN(const String headers, installed_file("include"));
    if (!is_bare_linker(line[0])) line.push_back(cat("-I", headers));
  }
  return execute(compiler, line);
}

}  // namespace

Subcommand compile_command() {
  return {.name = "compile",
          .summary = "Run a compiler or linker line with the runtime added",
          .examples =
              "  ckpt compile cc -O2 -o sim sim.c\n"
              "  ckpt compile gfortran -o solver solver.f90\n"
              "  make CC='ckpt compile cc'\n",
          .parameters = {{Parameter::Form::kRest, "CC", "The compiler and its arguments"}},
          .run = compile};
}

}  // namespace cr
