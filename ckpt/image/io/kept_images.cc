#include "ckpt/image/io/kept_images.h"

#include "ckpt/image/format/format.h"
#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/forced.h"

namespace cr::storage {
namespace {

Status rename_image(const String& from, const String& to) {
  return check(sys(SYS_renameat, AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str()), "cannot rename ",
               quote(from), " to ", quote(to));
}

}  // namespace

String kept_image_path(const String& image, uint32_t age) {
  return age == 0 ? image : cat(follow_symlinks(image), '.', age);
}

KeptImageName parse_kept_image_path(const String& path) {
  const size_t dot = path.rfind('.');
  const Text digits = dot == String::npos ? Text() : Text(path).substr(dot + 1);
  const uint64_t age = digits.starts_with('0') ? 0 : parse_unsigned(digits).value_or(0);
  if (age == 0 || age >= kMaxKeptImages) return {path};
  return {String(Text(path).substr(0, dot)), static_cast<uint32_t>(age)};
}

bool begins_as_image(const String& path) {
  if (!S_ISREG(status_of(path).value_or({}).st_mode)) return false;
  const Fd file = open_file(path, O_RDONLY | O_NONBLOCK).value_or({});
  uint8_t start[kMagic.size()] = {};
  return read_at(file.get(), start, 0, path).ok() && text_of(start) == kMagic;
}

Status keep_as_older_image(const String& image, uint32_t keep) {
  if (keep < 2) return {};
  const Result<FileStatus> newest = status_of(image);
  if (!newest.ok()) return newest.error().code == ENOENT ? Status() : newest.error();
  uint32_t last = 1;
  for (;; last++) {
    const String path = kept_image_path(image, last);
    const Result<FileStatus> found = status_of(path, AT_SYMLINK_NOFOLLOW);
    if (!found.ok()) break;
    // A save that was killed just before its commit has done the work.
    if (last == 1 && found->st_ino == newest->st_ino && found->st_dev == newest->st_dev) return {};
    if (!S_ISREG(found->st_mode) || (found->st_size != 0 && !begins_as_image(path)))
      return failure(quote(path), " is not an image; move it away");
    if (last + 1 == keep) break;
  }
  for (uint32_t age = last; age > 1; age--)
    CR_TRY(rename_image(kept_image_path(image, age - 1), kept_image_path(image, age)));
  const String older = kept_image_path(image, 1);
  sys(SYS_unlinkat, AT_FDCWD, older.c_str(), 0);
  if (!forced("no-links") &&
      sys(SYS_linkat, AT_FDCWD, image.c_str(), AT_FDCWD, older.c_str(), 0) == 0)
    return {};
  // If the save dies between this rename and its own, `ckpt run` finds the image as IMAGE.1.
  return rename_image(image, older);
}

}  // namespace cr::storage
