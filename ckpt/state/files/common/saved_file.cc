#include "ckpt/state/files/common/saved_file.h"

#include <algorithm>

#include "ckpt/state/paths/path_utils.h"

namespace cr {

SavedFiles saved_files_of(const Snapshot& snapshot) {
  return find_kind_record<SavedFiles>(snapshot, kFileKindId);
}

Vector<String> paths_in_image(const RestoreContext& restore_context) {
  SavedFiles saved = saved_files_of(restore_context.snapshot);
  Vector<String> paths = std::move(saved.named_directories);
  for (SavedFile& file : saved.files) {
    if (file.has_name() && file.carried) paths.push_back(std::move(file.path));
  }
  for (TemporaryEntry& entry : saved.temporary_entries) {
    if (!S_ISREG(entry.mode)) paths.push_back(std::move(entry.path));
  }
  for (String& path : paths) path = restore_context.relocate(path);
  std::ranges::sort(paths);
  return paths;
}

bool will_be_recreated(Text path, const RestoreContext& restore_context) {
  const auto is_below = [&](const String& other) { return is_within(other, path); };
  return restore_context.journal.undoes(path) ||
         is_below(restore_context.context.temporary_directory) ||
         std::ranges::any_of(paths_in_image(restore_context), is_below);
}

Status write_saved_bytes(const SavedFile& file, int fd, const ImageReader& image) {
  for (const FilePiece& piece : file.pieces) {
    CR_TRY(image.copy_to(piece.content, fd, piece.offset, file.path));
  }
  return check(sys_retry(SYS_ftruncate, fd, file.fingerprint.size), "cannot write ",
               quote(file.path));
}

}  // namespace cr
