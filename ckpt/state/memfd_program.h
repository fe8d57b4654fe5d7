// A program that was executed from a memfd travels whole, since no file could stand behind
// /proc/PID/exe after a restart.
#pragma once

#include "ckpt/state/capture.h"

namespace cr {

// Sets each Process::program_content.
Status capture_memfd_programs(Capture& capture);

// Returns a description that is fit to become the process's program.
Result<Fd> make_memfd_program(const Process& process, ByteView content);

}  // namespace cr
