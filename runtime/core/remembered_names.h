// A restart cannot give a job the old names of its pseudo-terminals, and may give it a new process
// id. That matters only to a job that remembers them. Most jobs hand such a name straight back to
// the kernel, so the wrappers count the answers that have not come back.
#pragma once

#include "ckpt/base/containers.h"

namespace cr {

// Warns if the id has changed, and the job may still hold the old one.
void note_own_pid_given(int pid);
void note_pid_handed_back(int pid);

void note_terminal_name_given();
bool may_remember_terminal_name();

// Set once the job has been given the name of a pseudo-terminal.
inline bool knows_terminal_names = false;
// Warns if `path` is a name under /dev/pts, and the job has asked for none since the restart.
void note_path_opened(Text path);

}  // namespace cr
