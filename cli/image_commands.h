// The subcommands that look at an image or at the host, and resume nobody's job.
#pragma once

#include "cli/subcommand.h"

namespace cr {

Subcommand inspect_command();
Subcommand verify_command();
Subcommand diff_command();
Subcommand core_command();
Subcommand doctor_command();

}  // namespace cr
