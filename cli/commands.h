// The subcommands, in the order of the help.
#pragma once

#include "cli/image_commands.h"

namespace cr {

Subcommand run_command();
Subcommand restart_command();
Subcommand save_command();
Subcommand compile_command();

inline std::vector<Subcommand> all_subcommands() {
  return {run_command(),  restart_command(), save_command(),    inspect_command(), verify_command(),
          diff_command(), core_command(),    compile_command(), doctor_command()};
}

}  // namespace cr
