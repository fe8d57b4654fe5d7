// Notices the job's first use of a pipe that it has inherited. See ckpt/job/unused_pipes.h.
#pragma once

namespace cr {

// Makes a system call only the first time that this process uses the number.
void note_descriptor_use(int fd);

}  // namespace cr
