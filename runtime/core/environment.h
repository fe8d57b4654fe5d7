// Edits the environment array in place, for use before libc has set `environ`.
#pragma once

#include "ckpt/base/containers.h"

namespace cr {

// Null if there is no such variable.
inline char** find_entry(char** environment, Text name) {
  for (; *environment != nullptr; environment++) {
    const Text entry = *environment;
    if (entry.starts_with(name) && entry.substr(name.size()).starts_with('=')) return environment;
  }
  return nullptr;
}

inline void remove_entry(char** entry) {
  for (; *entry != nullptr; entry++) entry[0] = entry[1];
}

}  // namespace cr
