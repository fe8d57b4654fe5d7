// Undoes the job's changes to directory entries. Each name that the job created, replaced, renamed
// or removed is given back to the file that had it.
#include <linux/fs.h>

#include "ckpt/state/files/undo/old_contents.h"
#include "ckpt/state/files/undo/undo.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/clock.h"

namespace cr {

using namespace journal;

namespace {

Result<FileStatus> status_of_link(const String& path) {
  return status_of(path, AT_SYMLINK_NOFOLLOW);
}

// Makes a path's parent directory writable for the lifetime of the object. The job may have removed
// its own permissions from the directory after it changed a name there.
class WritableParent {
 public:
  WritableParent(Undo& undo, const String& path) : directory_(directory_name(path)) {
    const FileStatus status = status_of(directory_).value_or({});
    if ((status.st_mode & S_IRWXU) != S_IRWXU &&
        sys(SYS_fchmodat, AT_FDCWD, directory_.c_str(), (status.st_mode & ALLPERMS) | S_IRWXU) == 0)
      mode_ = status.st_mode & ALLPERMS;
    if (undo.changed_directories.empty() || undo.changed_directories.back() != directory_)
      undo.changed_directories.push_back(directory_);
  }
  WritableParent(const WritableParent&) = delete;
  WritableParent& operator=(const WritableParent&) = delete;
  ~WritableParent() {
    if (mode_) sys(SYS_fchmodat, AT_FDCWD, directory_.c_str(), *mode_);
  }

 private:
  String directory_;
  std::optional<mode_t> mode_;
};

// A directory can move to another parent only if it is writable, because its ".." changes.
long rename_despite_modes(const String& source, const String& target, unsigned flags) {
  const auto make_writable = [](const String& path) -> std::optional<mode_t> {
    const mode_t mode = status_of_link(path).value_or({}).st_mode;
    if (!S_ISDIR(mode) || (mode & S_IWUSR) != 0) return std::nullopt;
    sys(SYS_fchmodat, AT_FDCWD, path.c_str(), (mode & ALLPERMS) | S_IWUSR);
    return mode & ALLPERMS;
  };
  std::optional<mode_t> source_mode = make_writable(source);
  std::optional<mode_t> target_mode = make_writable(target);
  const long result = sys(SYS_renameat2, AT_FDCWD, source.c_str(), AT_FDCWD, target.c_str(), flags);
  if (result == 0) std::swap(source_mode, target_mode);
  if (source_mode) sys(SYS_fchmodat, AT_FDCWD, source.c_str(), *source_mode);
  if (target_mode) sys(SYS_fchmodat, AT_FDCWD, target.c_str(), *target_mode);
  return result;
}

// Whether the name still leads to its old file, or does so again after an interrupted restart.
bool has_old_file(const EpochFiles& files, const NameRecord& name, const FileRecord& before,
                  const String& path, const FileStatus& found) {
  if ((found.st_mode & S_IFMT) != (before.facts.mode & S_IFMT)) return false;
  const String link = files.epoch().find_link(before);
  if (!link.empty() && !before.has(kMovedToShared))
    return same_inode(status_of_link(link).value_or({}), found);
  if (S_ISLNK(found.st_mode)) return read_link(path).value_or({}) == name.link_target();
  if (!S_ISREG(found.st_mode)) return true;
  if (!before.has(kGone) && found.st_ino == before.facts.inode) return true;
  const auto* after = files.epoch().find<FileRecord>(name.after);
  return (after == nullptr || after->facts.inode != found.st_ino || !before.has(kToBeRecreated)) &&
         static_cast<uint64_t>(found.st_size) == before.facts.size &&
         to_nanoseconds(found.st_mtim) == before.facts.modified;
}

// Whether the job created this file without finishing the record. Either the job was killed between
// the system call and the record, or the node died and only the name's record reached the disk.
bool is_unfinished_creation(const EpochFiles& files, const NameRecord& name,
                            const FileStatus& found) {
  return name.calls_open != 0 && found.st_uid == sys(SYS_geteuid) &&
         (!S_ISREG(found.st_mode) || found.st_size == 0 || !files.is_record_current());
}

// Removes the file that has the name now, if it is the job's. Returns whether the name is free.
Result<bool> remove_present_file(Undo& undo, const EpochFiles& files, const NameRecord& name,
                                 const String& path, const FileStatus& found) {
  const FileRecord* file =
      files.find_file_under_name(name, undo.inodes.recorded_number(found.st_ino), found);
  // If the job was killed in link(), the file that it has linked may have no record.
  const bool is_second_name = !S_ISDIR(found.st_mode) && found.st_nlink > 1 &&
                              (file != nullptr ? !file->is_new() : name.calls_open != 0);
  const bool belongs_to_job =
      is_second_name || files.is_remade_by_restart(name, found) ||
      (file != nullptr ? !files.has_other_writer(*file, path, found)
                       : is_unfinished_creation(files, name, found) &&
                             !undo.writer_checks.has_mark_of_another_job(path, found));
  if (!belongs_to_job) {
    const auto* last = files.epoch().find<FileRecord>(name.after);
    // No warning is needed if the job had finished with the name before someone else took it.
    if (name.facts.before != 0 || name.calls_open != 0 || (last != nullptr && !last->has(kGone))) {
      undo.leave(path, S_ISDIR(found.st_mode) ? "another job uses it"
                       : file != nullptr      ? "someone else has written to it too"
                                              : "someone else has replaced it");
    }
    return false;
  }
  const WritableParent parent(undo, path);
  if (S_ISREG(found.st_mode) && found.st_size > 0 && !is_second_name) {
    CR_ASSIGN(const String kept, undo.displaced.move_here(path));
    // Someone may have opened the file or appended to it during the move. If so, move it back.
    const FileStatus moved = status_of(kept).value_or({});
    if (file != nullptr && !file->has(kWrittenInPlace) && same_inode(moved, found) &&
        (moved.st_size != found.st_size ||
         undo.writer_checks.is_open_for_writing_elsewhere(kept, moved)) &&
        sys(SYS_linkat, AT_FDCWD, kept.c_str(), AT_FDCWD, path.c_str(), 0) == 0) {
      sys(SYS_unlinkat, AT_FDCWD, kept.c_str(), 0);
      undo.leave(path, "something else is writing to it");
      return false;
    }
    undo.report.displaced(
        cat(quote(path), " was written after the checkpoint, and was moved to ", quote(kept)));
    return true;
  }
  const long removed =
      sys(SYS_unlinkat, AT_FDCWD, path.c_str(), S_ISDIR(found.st_mode) ? AT_REMOVEDIR : 0);
  if (removed == -ENOTEMPTY || removed == -EEXIST) {
    undo.leave(path, "it holds files that are not the job's");
    return false;
  }
  CR_TRY(
      check(removed, "cannot remove ", quote(path), ", which the job made after its checkpoint"));
  undo.report.restored(cat(quote(path), " was made after the checkpoint, and was removed"));
  return true;
}

// Recreates a deleted regular file. The file gets its name only after it is complete.
Status make_regular_file(const EpochFiles& files, const FileRecord& before, const String& link,
                         const String& path) {
  const String partial =
      cat(directory_name(path), "/.ckpt-partial-", Hex{files.epoch().header().facts.epoch});
  sys(SYS_unlinkat, AT_FDCWD, partial.c_str(), 0);
  CR_ASSIGN(const Fd made, open_file(partial, O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR));
  int64_t modified = before.facts.modified;
  if (link.empty()) {
    const OldContents old(files, before);
    CR_TRY(check(sys_retry(SYS_ftruncate, made.get(), before.facts.size), "cannot write ",
                 quote(path)));
    CR_ASSIGN(const ReadableFile empty, open_readable(partial, path));
    CR_ASSIGN(const Vector<Range> data, old.find_differences(empty));
    CR_TRY(old.write(data, made.get(), path));
  } else {
    CR_ASSIGN(const ReadableFile kept, open_readable(link, link));
    CR_TRY(copy_file(kept, 0, made.get(), path));
    modified = to_nanoseconds(kept.status.st_mtim);
  }
  sys(SYS_fchmod, made.get(), before.facts.mode & ALLPERMS);
  set_modified(partial, modified);
  CR_TRY(check(sys_retry(SYS_fsync, made.get()), "cannot sync ", quote(path)));
  return check(sys(SYS_renameat, AT_FDCWD, partial.c_str(), AT_FDCWD, path.c_str()),
               "cannot bring ", quote(path), " back");
}

Status make_other_file(const NameRecord& name, const FileRecord& before, const String& path) {
  const mode_t mode = before.facts.mode;
  const long made = S_ISDIR(mode)   ? sys(SYS_mkdirat, AT_FDCWD, path.c_str(), S_IRWXU)
                    : S_ISLNK(mode) ? sys(SYS_symlinkat, String(name.link_target()).c_str(),
                                          AT_FDCWD, path.c_str())
                                    : sys(SYS_mknodat, AT_FDCWD, path.c_str(), mode, 0);
  CR_TRY(check(made, "cannot bring ", quote(path), " back"));
  if (!S_ISLNK(mode)) sys(SYS_fchmodat, AT_FDCWD, path.c_str(), mode & ALLPERMS);
  set_modified(path, before.facts.modified);
  return {};
}

Status bring_back(Undo& undo, const EpochFiles& files, const NameRecord& name,
                  const FileRecord& before, const String& path) {
  // The temporary directory is missing, so this is another node. The image restores these files.
  if (undo.writer_checks.is_temporary(path) && !status_of_link(String(directory_name(path))).ok())
    return {};
  const String link = files.epoch().find_link(before);
  if (S_ISREG(before.facts.mode) && link.empty() &&
      (!before.has(kToBeRecreated) || before.has(kDataLost | kInImage) ||
       !OldContents(files, before).is_sound())) {
    if (!std::ranges::binary_search(undo.in_image, path))
      undo.leave(path, "the job has deleted it, and the journal has no copy");
    return {};
  }
  CR_TRY(make_directories(directory_name(path)));
  const WritableParent parent(undo, path);
  // link() fails if the journal has been moved to another mount. The file is then copied.
  if (link.empty() || before.has(kMovedToShared) ||
      sys(SYS_linkat, AT_FDCWD, link.c_str(), AT_FDCWD, path.c_str(), 0) < 0) {
    CR_TRY(S_ISREG(before.facts.mode) ? make_regular_file(files, before, link, path)
                                      : make_other_file(name, before, path));
  }
  undo.inodes.add(before.facts.inode, status_of_link(path).value_or({}).st_ino);
  if (before.has(kHasOtherWriter) && !S_ISDIR(before.facts.mode)) {
    undo.report.left(path, cat(quote(path), " was brought back as someone else had left it, so ",
                               "the job's part may be there twice"));
  } else {
    undo.report.restored(cat(quote(path), " was brought back"));
  }
  return {};
}

}  // namespace

Status undo_name(Undo& undo, const EpochFiles& files, const NameRecord& name) {
  const String path = files.locate(name.path());
  const auto* before = files.epoch().find<FileRecord>(name.facts.before);
  if (before != nullptr && !has_changed_name(name, *before)) return {};
  const Result<FileStatus> found = status_of_link(path);
  if ((before == nullptr && !found.ok()) || undo.must_skip(path)) return {};
  if (found.ok()) {
    if (before != nullptr && has_old_file(files, name, *before, path, *found)) {
      undo.inodes.add(before->facts.inode, found->st_ino);
      // The job may have made the file again with another mode, even under the same inode number.
      if (S_ISDIR(found->st_mode) || S_ISFIFO(found->st_mode))
        sys(SYS_fchmodat, AT_FDCWD, path.c_str(), before->facts.mode & ALLPERMS);
      return {};
    }
    CR_ASSIGN(const bool is_free, remove_present_file(undo, files, name, path, *found));
    if (!is_free) return {};
  }
  return before != nullptr ? bring_back(undo, files, name, *before, path) : Status();
}

Status undo_rename(Undo& undo, const EpochFiles& files, const RenameRecord& rename) {
  const String from = files.locate(rename.from());
  const String to = files.locate(rename.to());
  if (undo.must_skip(from) || undo.must_skip(to)) return {};
  const auto holds = [&](const String& path, Offset offset) {
    const auto* file = files.epoch().find<FileRecord>(offset);
    const Result<FileStatus> found = status_of_link(path);
    return file != nullptr && found.ok() &&
           files.is_same_file(*file, undo.inodes.recorded_number(found->st_ino), *found);
  };
  const bool is_from_free = !status_of_link(from).ok();
  const bool has_moved = holds(to, rename.facts.file);
  const bool is_exchange = rename.facts.exchanged != 0;
  if (is_exchange ? !has_moved && !holds(from, rename.facts.exchanged)
                  : !has_moved || !is_from_free) {
    if (!holds(from, rename.facts.file) && (has_moved || is_from_free) && !is_exchange)
      undo.leave(from,
                 cat("the job renamed it to ", quote(to), ", and one name has changed since"));
    return {};
  }
  const auto is_recorded = [&](const FileStatus& found) {
    return files.has_record_of(undo.inodes.recorded_number(found.st_ino));
  };
  if (S_ISDIR(status_of_link(to).value_or({}).st_mode) &&
      files.contains_files_of_others(to, rename.facts.time, is_recorded)) {
    undo.leave(from,
               cat("the job renamed it to ", quote(to), ", and others have written there since"));
    return {};
  }
  // In an exchange, one of the two files may have been new, and the undo has then removed it.
  const bool is_reversed = !status_of_link(to).ok();
  const String& source = is_reversed ? from : to;
  const String& target = is_reversed ? to : from;
  CR_TRY(make_directories(directory_name(target)));
  const WritableParent source_parent(undo, source);
  const WritableParent target_parent(undo, target);
  CR_TRY(
      check(rename_despite_modes(source, target, is_from_free || is_reversed ? 0 : RENAME_EXCHANGE),
            "cannot rename ", quote(source), " back to ", quote(target)));
  undo.report.restored(cat(quote(source), " was renamed back to ", quote(target)));
  return {};
}

}  // namespace cr
