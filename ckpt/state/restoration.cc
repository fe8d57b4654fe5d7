#include "ckpt/state/restoration.h"

#include "ckpt/state/files/path_names.h"

namespace cr {

String Restoration::relocate(Text path) const {
  const Text before = snapshot.context.directory;
  // A job that started in the root directory does not take the whole system with it.
  if (before.size() <= 1 || !is_within(path, before)) return String(path);
  path.remove_prefix(before.size());
  if (path.empty()) return context.directory;
  return join_path(context.directory, path.substr(1));
}

}  // namespace cr
