#pragma once

namespace cr {

void reset_shell_after_fork();

}  // namespace cr
