// Notices the job's first use of a pipe that it has inherited. ckpt/job/unused_pipes.h explains
// why.
#pragma once

namespace cr {

// Makes a system call only the first time that this process uses the descriptor number in a run. It
// ignores stdout, stderr, and the numbers from kMarkedPipeLimit up.
void note_descriptor_use(int fd);

// Duplicating a descriptor other than standard input, or opening a stream on it counts as a use,
// because the later reads and writes may pass through no wrapper. `copy` is the target of dup2() or
// dup3(), or -1. If it is 0, standard input is checked again at its next use.
void note_duplication(int fd, int copy);

}  // namespace cr
