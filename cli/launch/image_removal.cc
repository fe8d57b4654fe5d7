#include "cli/launch/image_removal.h"

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/image/io/image_file.h"
#include "ckpt/image/io/kept_images.h"
#include "ckpt/journal/directory.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

Status move_aside(const String& image) {
  if (!status_of(image).ok()) return {};
  String aside = cat(image, ".old");
  for (int number = 2; status_of(aside, AT_SYMLINK_NOFOLLOW).ok(); number++) {
    aside = cat(image, ".old", number);
  }
  CR_TRY(check(sys(SYS_renameat, AT_FDCWD, image.c_str(), AT_FDCWD, aside.c_str()), quote(image),
               " is not an image, and cannot be moved aside"));
  log_warning(quote(image), " is not an image; it is now ", quote(aside));
  return {};
}

}  // namespace

// The oldest goes first, so that a removal which is killed does not make the job go back in time.
Status remove_images(const String& path, uint32_t keep) {
  const String newest = follow_symlinks(path);
  storage::remove_unfinished_save(newest);
  for (uint32_t age = keep; age-- > 0;) {
    const String image = storage::kept_image_path(newest, age);
    if (!storage::begins_as_image(image)) continue;
    CR_TRY(check(sys(SYS_unlinkat, AT_FDCWD, image.c_str(), 0), "cannot remove the image ",
                 quote(image)));
  }
  journal::remove_journal(newest);
  return {};
}

Status discard_images(const String& path, uint32_t keep) {
  for (uint32_t age = 0; age < keep; age++) {
    const String image = storage::kept_image_path(path, age);
    if (storage::begins_as_image(image)) log_info("--fresh: discarding ", quote(image));
  }
  CR_TRY(remove_images(path, keep));
  for (uint32_t age = 0; age < keep; age++)
    CR_TRY(move_aside(storage::kept_image_path(follow_symlinks(path), age)));
  return {};
}

}  // namespace cr
