// Only a process with capabilities can change what /proc/self/exe leads to. After a restart by pid
// cycling that link leads to ckpt, so the wrappers put the job's program in its place.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// An empty path means that the link is right.
void set_own_program(Text path);

extern bool has_wrong_program_link;
const char* replace_program_link(const char* path);

// Returns the path of the program if `path` is this process's link to it, and otherwise `path`.
inline const char* resolve_program_link(const char* path) {
  return has_wrong_program_link ? replace_program_link(path) : path;
}

}  // namespace cr
