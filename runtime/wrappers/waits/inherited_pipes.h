// Notices the job's first use of a pipe that it has inherited. ckpt/job/unused_pipes.h explains
// why.
#pragma once

namespace cr {

// Makes a system call only the first time that this process uses the descriptor number.
void note_descriptor_use(int fd);

}  // namespace cr
