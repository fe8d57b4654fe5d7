// Finds and removes ckpt's command-line flags in a linked program, such as -_restart, so that its
// main() never sees them. Nothing here needs an allocator.
#pragma once

namespace cr {

struct Flags {
  const char* restart = nullptr;     // The image to resume, from -_restart.
  const char* image = nullptr;       // The image to write, from -_ckpt.
  bool relocatable = false;          // -_condor_relocatable, which means the same as --here.
  const char* incomplete = nullptr;  // A flag that lacks its value.
  int word_count = 0;                // How many arguments they take up.
};

Flags find_flags(int argc, char** argv);

// Moves the other arguments toward the end of argv, so that the environment still follows them, and
// returns their new start.
char** remove_flags(int& argc, char** argv);

}  // namespace cr
