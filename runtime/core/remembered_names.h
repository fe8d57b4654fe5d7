// Decides whether to warn that a name which the job remembers has gone stale. A restart cannot give
// a job the old names of its pseudo-terminals, and may give it a new process id. That matters only
// to a job that has stored them. Most jobs pass such a name straight back to the kernel, as in
// kill(getpid(), ...) or open(ptsname(fd)). So the wrappers count the names that the job was given,
// less the names that it has passed back.
#pragma once

#include "ckpt/base/containers.h"

namespace cr {

// Call this when getpid() returns. It warns if the id has changed and the job may still hold the
// old id.
void note_own_pid_given(int pid);
void note_pid_handed_back(int pid);

void note_terminal_name_given();
bool may_remember_terminal_name();

// Set once the job has been given the name of a pseudo-terminal.
inline bool knows_terminal_names = false;
// Warns if `path` is a name under /dev/pts, and the job has asked for no such name since the
// restart.
void note_path_opened(Text path);

}  // namespace cr
