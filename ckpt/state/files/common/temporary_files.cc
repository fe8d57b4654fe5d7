#include "ckpt/state/files/common/temporary_files.h"

#include "ckpt/base/sort_unique.h"
#include "ckpt/journal/other_writers.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"

namespace cr {

using namespace journal;

namespace {

// Applies a rename to the lists of paths. `trees` holds the paths that the job has moved in from
// outside the temporary directories; everything below those paths is temporary too.
void follow_rename(const RenameRecord& rename, const TemporaryDirectories& directories,
                   Vector<String>& paths, Vector<String>& trees) {
  if (rename.state == CallState::kFailed) return;
  if (!directories.contains(rename.from()) && !directories.contains(rename.to())) return;
  const Relocation forward{String(rename.from()), String(rename.to())};
  const Relocation back{forward.new_directory, forward.old_directory};
  const bool exchanges = rename.facts.exchanged != 0;
  for (Vector<String>* list : {&paths, &trees}) {
    for (String& path : *list)
      path = exchanges && is_within(path, rename.to()) ? back(path) : forward(path);
  }
  (directories.contains(rename.from()) ? paths : trees).emplace_back(rename.to());
  if (exchanges) (directories.contains(rename.to()) ? paths : trees).emplace_back(rename.from());
}

void add_trees(Vector<String> unvisited, const TemporaryDirectories& directories,
               Vector<String>& paths) {
  while (!unvisited.empty()) {
    const String path = std::move(unvisited.back());
    unvisited.pop_back();
    if (!directories.contains(path)) continue;
    paths.push_back(path);
    if (!S_ISDIR(status_of(path, AT_SYMLINK_NOFOLLOW).value_or({}).st_mode)) continue;
    for (const String& name : list_directory(path).value_or({}))
      unvisited.push_back(join_path(path, name));
  }
}

// The result includes paths that have been deleted since.
Vector<String> paths_written_by_job(const Epoch& epoch, const TemporaryDirectories& directories) {
  Vector<String> paths = epoch.notes(NoteKind::kTemporaryFile);
  Vector<String> trees;
  for (const Offset offset : epoch.offsets()) {
    const RecordHead& head = epoch.head(offset);
    if (const auto* name = record_as<NameRecord>(head)) {
      const auto* file = epoch.find<FileRecord>(name->after);
      if (file != nullptr && !file->has(kGone) && directories.contains(name->path()))
        paths.emplace_back(name->path());
    } else if (const auto* file = record_as<FileRecord>(head)) {
      if (file->has(kWritten) && !file->has(kIgnored | kHasOtherWriter | kNameless | kGone) &&
          directories.contains(head.text()))
        paths.emplace_back(head.text());
    } else if (const auto* rename = record_as<RenameRecord>(head)) {
      follow_rename(*rename, directories, paths, trees);
    }
  }
  add_trees(std::move(trees), directories, paths);
  return paths;
}

long make_entry(const TemporaryEntry& entry, const String& path) {
  if (S_ISDIR(entry.mode)) return sys(SYS_mkdirat, AT_FDCWD, path.c_str(), S_IRWXU);
  if (S_ISLNK(entry.mode)) return sys(SYS_symlinkat, entry.target.c_str(), AT_FDCWD, path.c_str());
  return sys(SYS_mknodat, AT_FDCWD, path.c_str(), S_IFIFO | S_IRUSR | S_IWUSR, 0);
}

// If the job's nodes share the directory, another node may just have made the same entry.
Status check_made(long result, const String& path) {
  const bool is_made = result == -EEXIST &&
                       status_of(path, AT_SYMLINK_NOFOLLOW).value_or({}).st_uid == sys(SYS_geteuid);
  return check(is_made ? 0 : result, "cannot put the job's temporary ", quote(path), " back");
}

}  // namespace

uint64_t max_temporary_bytes() { return forced("few-temporary-bytes") ? kMiB : 4 * kGiB; }

TemporaryDirectories::TemporaryDirectories(const JobContext& context, std::span<const String> own)
    : roots_{real_path("/tmp"), real_path(kSharedMemoryDirectory)} {
  if (!context.temporary_directory.empty()) roots_.push_back(context.temporary_directory);
  for (const String& directory : own) roots_.push_back(real_path(directory));
  std::erase(roots_, "/");
  // If the job works and keeps its image in a temporary directory, losing that directory loses the
  // image too. Carrying the job's results would then only duplicate them.
  const String image = real_path(context.image);
  if (std::ranges::any_of(roots_, [&](const String& root) {
        return is_within(image, root) && is_within(context.directory, root);
      }))
    working_directory_ = context.directory;
}

bool TemporaryDirectories::contains(Text path) const {
  const bool is_result = !working_directory_.empty() && is_within(path, working_directory_);
  return std::ranges::any_of(roots_, [&](const String& root) {
    return path != root && is_within(path, root) &&
           (!is_result || is_within(root, working_directory_));
  });
}

Vector<Ownership::Entry> list_temporary_files(const Epoch& epoch,
                                              const TemporaryDirectories& directories,
                                              const Ownership& ownership) {
  Vector<String> paths = paths_written_by_job(epoch, directories);
  sort_and_deduplicate(paths);
  Vector<Ownership::Entry> entries;
  for (String& path : paths) {
    if (!directories.contains(path) || ownership.excludes(path)) continue;
    const FileStatus status = status_of(path, AT_SYMLINK_NOFOLLOW).value_or({});
    const mode_t mode = status.st_mode;
    if (S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode))
      entries.push_back({std::move(path), status});
  }
  return entries;
}

Result<TemporaryEntry> describe_temporary(const Ownership::Entry& entry) {
  TemporaryEntry saved{entry.path, entry.status.st_mode, to_nanoseconds(entry.status.st_mtim)};
  if (S_ISLNK(saved.mode)) {
    CR_ASSIGN(saved.target, read_link(entry.path));
  }
  return saved;
}

void set_job_writer_mark(const String& path, const JobContext& context) {
  const uint64_t inode = status_of(path).value_or({}).st_ino;
  if (read_writer_mark(-1, path.c_str(), inode).job == 0)
    set_writer_mark(-1, path.c_str(), inode, {context.origin.id, context.restart_count});
}

Result<Vector<const TemporaryEntry*>> make_temporary_entries(
    const SavedFiles& saved, const RestoreContext& restore_context) {
  Vector<const TemporaryEntry*> made;
  for (const TemporaryEntry& entry : saved.temporary_entries) {
    const String path = restore_context.relocate(entry.path);
    if (S_ISREG(entry.mode) || status_of(path, AT_SYMLINK_NOFOLLOW).ok()) continue;
    CR_TRY(make_directories(directory_name(path)));
    CR_TRY(check_made(make_entry(entry, path), path));
    made.push_back(&entry);
  }
  return made;
}

Status link_temporary_files(const SavedFiles& saved, const RestoreContext& restore_context) {
  for (const TemporaryEntry& entry : saved.temporary_entries) {
    const String path = restore_context.relocate(entry.path);
    if (!S_ISREG(entry.mode) || entry.target.empty() || status_of(path, AT_SYMLINK_NOFOLLOW).ok())
      continue;
    CR_TRY(check_made(sys(SYS_linkat, AT_FDCWD, restore_context.relocate(entry.target).c_str(),
                          AT_FDCWD, path.c_str(), 0),
                      path));
  }
  return {};
}

void finish_temporary_entries(std::span<const TemporaryEntry* const> made,
                              const RestoreContext& restore_context) {
  // Go backwards, so that a directory's mode is set after its entries. The mode may deny all
  // access.
  for (auto entry = made.rbegin(); entry != made.rend(); ++entry) {
    const String path = restore_context.relocate((*entry)->path);
    if (!S_ISLNK((*entry)->mode))
      sys(SYS_fchmodat, AT_FDCWD, path.c_str(), (*entry)->mode & ALLPERMS);
    set_modified(path, (*entry)->modified);
  }
}

}  // namespace cr
