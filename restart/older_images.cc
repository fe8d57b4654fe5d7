#include "restart/older_images.h"

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/image/io/kept_images.h"
#include "ckpt/journal/directory.h"
#include "ckpt/state/files/undo/displaced_files.h"
#include "ckpt/state/paths/ownership.h"
#include "ckpt/state/paths/path_utils.h"

namespace cr {
namespace {

bool was_kept_for(const String& newest, const JobContext& saved) {
  if (base_name(newest) != base_name(saved.image) &&
      base_name(newest) != base_name(follow_symlinks(saved.image)))
    return false;
  if (saved.settings.keep > 1) return true;
  // --keep may have been given only when this image was resumed.
  const auto epoch =
      journal::Epoch::read(cat(journal::directory_of(newest), '/', base_name(saved.journal)));
  return epoch.ok() && epoch->has(journal::kHasSuccessor | journal::kEndsInEviction) &&
         epoch->has(journal::kClosed);
}

// The next save removes the parts that no image in the original place needs.
void link_parts(const String& image, const String& moved_image) {
  const String from = parts_directory_of(image);
  const String to = parts_directory_of(moved_image);
  sys(SYS_mkdirat, AT_FDCWD, to.c_str(), S_IRWXU);
  for (const String& name : list_directory(from).value_or({}))
    sys(SYS_linkat, AT_FDCWD, join_path(from, name).c_str(), AT_FDCWD, join_path(to, name).c_str(),
        0);
}

}  // namespace

Vector<String> find_newer_images(const String& path, const JobContext& saved,
                                 bool is_known_as_kept) {
  const auto [newest, age] = storage::parse_kept_image_path(path);
  Vector<String> newer;
  if (age == 0 || !(is_known_as_kept || was_kept_for(newest, saved))) return newer;
  for (uint32_t less = 0; less < age; less++)
    newer.push_back(storage::kept_image_path(newest, less));
  return newer;
}

Status displace_newer_images(const RestoreContext& restore_context) {
  const Vector<String>& newer = restore_context.newer_images;
  const JobContext& context = restore_context.context;
  if (newer.empty() || context.part.index != 0) return {};
  // A restart with another --image, in a copy of the job's directory, concerns no newer image.
  if (real_path(absolute_path(newer[0]).value_or({})) != real_path(context.image) &&
      restore_context.journal.epochs.empty())
    return {};
  CR_TRY(restore_context.image.verify_stored_bytes());
  CR_TRY(verify_stored_parts(restore_context.image.path(), restore_context.snapshot.manifest));
  DisplacedFiles displaced(displaced_directory(context.image));
  for (const String& image : newer) {
    if (!status_of(image).ok()) continue;
    CR_ASSIGN(const String kept, displaced.move_here(follow_symlinks(image)));
    if (context.spans_nodes()) link_parts(context.image, kept);
    write_log_line("", cat("the newer image ", quote(image), " has been moved to ", quote(kept)));
  }
  sys(SYS_fsync, open_file(String(directory_name(newer[0])), O_RDONLY).value_or({}).get());
  return {};
}

}  // namespace cr
