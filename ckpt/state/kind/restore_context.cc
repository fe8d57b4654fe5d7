#include "ckpt/state/kind/restore_context.h"

#include <algorithm>

namespace cr {

Relocation RestoreContext::relocation() const {
  return {snapshot.context.directory, context.directory, snapshot.context.temporary_directory,
          context.temporary_directory};
}

bool FoundJournal::undoes(Text path) const {
  for (; path.size() > 1; path = directory_name(path)) {
    if (std::binary_search(undone_paths.begin(), undone_paths.end(), path, std::less<Text>()))
      return true;
  }
  return false;
}

}  // namespace cr
