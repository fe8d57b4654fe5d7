#include "ckpt/state/files/saved_file.h"

#include <algorithm>

namespace cr {

SavedFiles saved_files_of(const Snapshot& snapshot) {
  const auto state = std::ranges::find(snapshot.kinds, kFileKind.id, &KindState::kind);
  if (state == snapshot.kinds.end()) return {};
  return decode<SavedFiles>(state->record).value_or({});
}

Vector<String> paths_that_come_back(const Snapshot& snapshot) {
  SavedFiles saved = saved_files_of(snapshot);
  Vector<String> paths = std::move(saved.named_directories);
  for (SavedFile& file : saved.files) {
    if (file.has_name() && file.carried) paths.push_back(std::move(file.path));
  }
  return paths;
}

Status write_saved_bytes(const SavedFile& file, int fd, const ImageReader& image) {
  for (const Piece& piece : file.pieces) {
    CR_TRY(image.copy_to(piece.content, fd, piece.offset, file.path));
  }
  return check(sys_retry(SYS_ftruncate, fd, file.print.size), "cannot write ", quote(file.path));
}

}  // namespace cr
