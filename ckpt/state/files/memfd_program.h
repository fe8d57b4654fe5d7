// Saves a program that was executed from a memfd. The whole program goes into the image, because
// after a restart there would be no file for /proc/PID/exe to refer to.
#pragma once

#include "ckpt/state/snapshot/capture_context.h"

namespace cr {

// Sets Process::program_content in each process that runs such a program.
Status capture_memfd_programs(CaptureContext& capture);

// Returns a read-only memfd with `content`, which can become the process's executable.
Result<Fd> make_memfd_program(const Process& process, ByteView content);

}  // namespace cr
