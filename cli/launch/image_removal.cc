#include "cli/launch/image_removal.h"

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/image/io/image_file.h"
#include "ckpt/image/io/kept_images.h"
#include "ckpt/job/claim.h"
#include "ckpt/journal/directory.h"
#include "cli/analysis/saved_job.h"
#include "cli/jobs/part_files.h"

namespace cr {
namespace {

Status remove_if_image(const String& image) {
  if (!storage::begins_as_image(image)) return {};
  return check(sys(SYS_unlinkat, AT_FDCWD, image.c_str(), 0), "cannot remove the image ",
               quote(image));
}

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

bool is_image_of_its_own(const String& path) {
  if (status_of(lock_path_of(path)).ok()) return true;
  if (!storage::begins_as_image(path)) return false;
  const Result<SavedJob> job = SavedJob::open(std::string(path));
  return job.ok() && base_name(job->snapshot.context.image) == base_name(path);
}

// The oldest goes first, so that a removal which is killed does not make the job go back in time.
Status remove_older_images(const String& path, uint32_t first, uint32_t keep) {
  for (uint32_t age = keep; age-- > first;) {
    const String image = storage::kept_image_path(path, age);
    if (!is_image_of_its_own(image)) CR_TRY(remove_if_image(image));
  }
  return {};
}

Status remove_images(const String& path, uint32_t keep) {
  const String newest = follow_symlinks(path);
  storage::remove_unfinished_save(newest);
  CR_TRY(remove_older_images(newest, 1, keep));
  CR_TRY(remove_if_image(newest));
  journal::remove_journal(newest);
  remove_parts(newest);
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
