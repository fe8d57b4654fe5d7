#include "cli/jobs/part_files.h"

#include <unistd.h>

#include <set>

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/image/io/kept_images.h"
#include "ckpt/journal/directory.h"
#include "ckpt/state/files/shared_files.h"
#include "ckpt/state/paths/path_utils.h"
#include "cli/analysis/saved_job.h"

namespace cr {
namespace {

// A part's file is named INDEX.NUMBER, and has a further suffix while it is being written.
bool is_part_file(Text name) {
  return parse_unsigned(take_until(name, '.')) && parse_unsigned(take_until(name, '.'), 16) &&
         (name.empty() || name == "partial");
}

}  // namespace

Status make_parts_directory(const String& head_image) {
  const String directory = parts_directory_of(head_image);
  if (mkdir(directory.c_str(), S_IRWXU) == 0) {
    chmod(directory.c_str(), S_IRWXU);  // The umask may have removed the owner's bits.
    fsync(open_file(String(directory_name(directory)), O_RDONLY).value_or({}).get());
  } else if (errno != EEXIST) {
    return system_failure(-errno, "cannot create ", quote(directory));
  }
  const FileStatus status = status_of(directory).value_or({});
  if (S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
      (status.st_mode & (S_IWGRP | S_IWOTH)) == 0)
    return {};
  return failure(quote(directory),
                 " must be a directory that only you can write to; chmod 700 it, ",
                 "or choose another --image");
}

Vector<String> list_part_files(const String& head_image) {
  const String directory = parts_directory_of(head_image);
  Vector<String> paths;
  for (const String& name : list_directory(directory).value_or({})) {
    if (is_part_file(name)) paths.push_back(join_path(directory, name));
  }
  return paths;
}

Vector<String> list_unused_parts(const String& head_image, const Manifest& manifest,
                                 uint32_t keep) {
  std::set<String, std::less<>> needed;
  for (const SavedPart& part : manifest.parts) needed.insert(part.file);
  for (uint32_t age = 1; age < keep; age++) {
    const Result<SavedJob> older =
        SavedJob::open(std::string(storage::kept_image_path(head_image, age)));
    // An image that cannot be read just now may still need its parts.
    if (!older.ok() && older.error().code != ENOENT &&
        older.error().code != storage::kImageIsDamaged)
      return {};
    if (!older.ok()) continue;
    for (const SavedPart& part : older->snapshot.manifest.parts) needed.insert(part.file);
  }
  Vector<String> paths = list_part_files(head_image);
  std::erase_if(paths, [&](const String& path) { return needed.contains(base_name(path)); });
  return paths;
}

void remove_parts(const String& head_image) {
  const String directory = parts_directory_of(head_image);
  for (const String& path : list_part_files(head_image)) unlink(path.c_str());
  remove_merged_epochs(head_image);
  for (const String& name : list_directory(directory).value_or({})) {
    Text rest = name;
    if (name.starts_with(kRunFilePrefix)) unlink(join_path(directory, name).c_str());
    if (!take_until(rest, '.').empty()) continue;
    if (const std::optional<uint64_t> index = parse_unsigned(take_until(rest, '.'));
        index && rest == "journal")
      journal::remove_journal(journal_name_of_part(directory, *index));
  }
  rmdir(directory.c_str());
}

}  // namespace cr
