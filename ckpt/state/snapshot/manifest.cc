#include "ckpt/state/snapshot/manifest.h"

#include <cstring>

#include "ckpt/image/format/sidecar_paths.h"

namespace cr {

String locate_part(const String& head_image, const Manifest& manifest, size_t index) {
  const Text file = base_name(manifest.parts[index].file);
  String beside = cat(parts_directory_of(head_image), '/', file);
  // A renamed image, such as one of --keep, shares the directory of the name that it had.
  String under_old_name = cat(directory_name(follow_symlinks(head_image)), '/',
                              base_name(manifest.directory), '/', file);
  return status_of(beside).ok() ? beside : under_old_name;
}

Result<ImageReader> open_part(const String& path, ByteView header) {
  storage::Header saved;
  if (header.size() != sizeof saved) return storage::damaged_image(path, "its header is malformed");
  std::memcpy(&saved, header.data(), sizeof saved);
  Result<Fd> file = open_file(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  if (!file.ok() && file.error().code == ENOENT) {
    return Error{
        .message = cat("the part ", quote(path), " of the image is missing; put it back, ",
                       "and always copy an image together with its ", kPartsSuffix, " directory"),
        .code = storage::kImageIsDamaged};
  }
  if (!file.ok()) return file.error();
  CR_TRY(storage::check_header(saved, file->get(), path));
  return ImageReader::from_descriptor(std::move(*file), path, saved);
}

Status verify_stored_parts(const String& head_image, const Manifest& manifest) {
  for (size_t index = 1; index < manifest.parts.size(); index++) {
    CR_ASSIGN(const ImageReader part,
              open_part(locate_part(head_image, manifest, index), manifest.parts[index].header));
    CR_TRY(part.verify_stored_bytes());
  }
  return {};
}

}  // namespace cr
