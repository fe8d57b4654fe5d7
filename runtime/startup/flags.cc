#include "runtime/startup/flags.h"

#include <algorithm>

#include "ckpt/base/containers.h"

namespace cr {
namespace {

// How many arguments the flag takes up, with its values; 0 if `word` is not one of ours.
int length_of_flag(Text word) {
  if (!word.starts_with("-_")) return 0;
  if (word == "-_restart" || word == "-_condor_restart" || word == "-_ckpt" ||
      word == "-_condor_ckpt")
    return 2;
  if (word == "-_condor_warning") return 3;
  return word == "-_condor_relocatable" || word == "-_condor_nowarn" ||
                 word.starts_with("-_condor_D_")
             ? 1
             : 0;
}

}  // namespace

Flags find_flags(int argc, char** argv) {
  Flags flags;
  for (int i = 1; i < argc && Text(argv[i]) != "--"; i++) {
    const Text word = argv[i];
    const int length = length_of_flag(word);
    if (length == 0) continue;
    if (i + length > argc) {
      flags.incomplete = argv[i];
      break;
    }
    if (length == 2) (word.ends_with("restart") ? flags.restart : flags.image) = argv[i + 1];
    flags.relocatable |= word == "-_condor_relocatable";
    flags.word_count += length;
    i += length - 1;
  }
  return flags;
}

char** remove_flags(int& argc, char** argv) {
  char** start = argv;
  for (int i = 1; i < argc && Text(argv[i]) != "--"; i++) {
    const int length = length_of_flag(argv[i]);
    if (length == 0 || i + length > argc) continue;
    std::copy_backward(start, argv + i, argv + i + length);
    start += length;
    i += length - 1;
  }
  argc -= static_cast<int>(start - argv);
  return start;
}

}  // namespace cr
