#include "cli/launch/image_removal.h"

#include "ckpt/image/format/format.h"
#include "ckpt/image/io/image_file.h"
#include "ckpt/journal/directory.h"
#include "ckpt/sys/log.h"
#include "cli/launch/image_lock.h"

namespace cr {
namespace {

bool begins_as_image(const String& path) {
  const Fd file = open_file(path, O_RDONLY | O_NONBLOCK).value_or({});
  Bytes start(storage::kMagic.size());
  return read_at(file.get(), start, 0, path).ok() && text_of(start) == storage::kMagic;
}

}  // namespace

Status remove_image(const String& path) {
  const String image = follow_symlinks(path);
  storage::remove_unfinished_save(image);
  if (begins_as_image(image)) {
    CR_TRY(check(sys(SYS_unlinkat, AT_FDCWD, image.c_str(), 0), "cannot remove the image ",
                 quote(image)));
  }
  journal::remove_journal(image);
  return {};
}

Status discard_image(const String& path) {
  const String image = follow_symlinks(path);
  if (begins_as_image(image)) log_info("--fresh: discarding ", quote(path));
  CR_TRY(remove_image(image));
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

}  // namespace cr
