// The wrapper of readdir(), which skips the job's journal.
#include <dirent.h>

#include "runtime/core/wrapped_function.h"
#include "runtime/files/hidden_journal.h"

CR_WRAPPER dirent* readdir(DIR* directory) {
  for (;;) {
    dirent* entry = CR_NEXT(readdir)(directory);
    if (entry == nullptr || entry->d_name[0] != '.' ||
        !cr::is_hidden_entry(dirfd(directory), entry->d_name))
      return entry;
  }
}

CR_WRAPPER_ALIAS(readdir64, readdir);
