// How libckpt.a starts: from the program's .preinit_array, which runs before any library's
// constructor.
#include "runtime/startup/start.h"

namespace cr {

static void start_in_program(int argc, char** argv, char** environment) {
  start_runtime(RuntimeForm::kInProgram, argc, argv, environment);
}

__attribute__((used, section(".preinit_array"))) static auto* const kStart = start_in_program;

}  // namespace cr
