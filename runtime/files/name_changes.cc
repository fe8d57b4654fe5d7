#include "runtime/files/name_changes.h"

#include <linux/fs.h>

#include "ckpt/journal/old_data.h"
#include "ckpt/journal/other_writers.h"
#include "ckpt/state/paths/path_utils.h"
#include "runtime/files/descriptor_cache.h"
#include "runtime/files/hidden_journal.h"

namespace cr {

using namespace journal;

namespace {

FileRecord* record_named_file(const JournalScope& scope, const FileStatus& status, Text path) {
  FileRecord* record = scope.log.find_file(status);
  return record != nullptr ? record : scope.log.add_file(status, path);
}

bool is_ignored(const JournalScope& scope, const FileStatus& status) {
  const FileRecord* record = scope.log.find_file(status);
  return record != nullptr && record->has(kIgnored);
}

// Makes a call whose real path is unknown, and notes in the journal that it cannot be undone.
long call_unrecorded(const JournalScope& scope, PathArgument name, FileCall call) {
  const long result = call();
  if (result >= 0) scope.note_unrecorded(name.path);
  return result;
}

// For a mkdir() of a directory that another job has created. Replaces that job's writer mark, so
// that a restart of that job does not remove the directory. This job relies on the directory even
// while it is empty.
void share_directory(const JournalScope& scope, const FileStatus& status) {
  const char* const path = scope.buffers().first.c_str();
  const WriterMark own = mark_of(scope.log.header());
  if (!read_writer_mark(-1, path, status.st_ino).is_of_another(own.job)) return;
  set_writer_mark(-1, path, status.st_ino, own);
  // If this job has a record of the directory, the new mark must not suggest that no other job uses
  // it.
  if (FileRecord* record = scope.log.find_file(status)) record->flags |= kHasOtherWriter;
}

// Makes a rename that gets its own record. Such a rename changes what the paths in earlier records
// mean, so it must be undone in order with them.
long rename_in_order(const JournalScope& scope, FileRecord* moved, FileRecord* exchanged,
                     FileCall call) {
  const Log& log = scope.log;
  RenameRecord* record = log.append<RenameRecord>(
      {moved != nullptr ? log.offset_of(*moved) : 0,
       exchanged != nullptr ? log.offset_of(*exchanged) : 0, read_file_clock(CLOCK_REALTIME)},
      scope.buffers().second.text(), scope.buffers().first.text());
  log.header().generation++;
  log.sync();
  const long result = call_with_space_retry(scope, scope.buffers().first.text(), call);
  log.header().generation++;
  if (record != nullptr) record->state = result < 0 ? CallState::kFailed : CallState::kSucceeded;
  return result;
}

// The job is about to take the path in the scope's first buffer away from `old_file`. If the job
// has already used that path in this epoch, the undo skips every file that had it in between. So if
// `old_file` holds the work of a process outside the job, it gets records of its own, as if it were
// older than the epoch.
void separate_others_work(const JournalScope& scope, const FileStatus& old_file) {
  const Log& log = scope.log;
  const PathText& path = scope.buffers().first;
  NameRecord* name = log.find_name(path.text());
  FileRecord* record = log.find_file(old_file);
  if (S_ISDIR(old_file.st_mode) || !log.keeps_old_data()) return;
  if (record != nullptr && record->is_new()) {
    if (!has_other_writer(scope, *record, {AT_FDCWD, path.c_str()}, old_file)) return;
    record->flags |= kGone;
    log.add_file(old_file, path.text(), kHasOtherWriter);
    forget_all_descriptors();
  } else if (name == nullptr ||
             (record != nullptr && (log.offset_of(*record) == name->facts.before ||
                                    log.offset_of(*record) == name->after))) {
    return;
  } else if (record == nullptr && name->calls_open == 0) {
    // While a call on this path is in progress, the file may be one that the job has just created.
    log.add_file(old_file, path.text(), kHasOtherWriter);
  }
  if (name != nullptr) name->state = NameState::kUsedByOthers;
}

void mark_name_unused(const JournalScope& scope, Text path) {
  if (NameRecord* name = scope.log.find_name(path)) name->after = 0;
}

// The undo leaves an excluded path alone. So a rename from one counts as the creation of its
// target, whose path is in the scope's first buffer.
long rename_from_excluded(const JournalScope& scope, PathArgument to, const FileStatus* replaced,
                          FileCall call) {
  NameChange change(scope, replaced);
  const long result = call();
  if (result < 0) {
    change.fail(scope);
    return result;
  }
  change.succeed_in_creating(scope, to);
  forget_all_descriptors();  // Those of the file were cached as needing no record.
  return result;
}

// A rename to an excluded path counts as the removal of its source, whose path is in the scope's
// second buffer.
long rename_to_excluded(const JournalScope& scope, const FileStatus& source, FileCall call) {
  scope.buffers().first.shorten(0).add(scope.buffers().second.text());
  NameChange change(scope, &source);
  FileRecord* const moved = scope.log.find_file(source);
  if (moved != nullptr && !moved->is_new()) moved->flags |= kMovedToShared;
  const long result = call();
  if (result < 0 && moved != nullptr) moved->flags &= ~kMovedToShared;
  result < 0 ? change.fail(scope) : change.succeed(scope, nullptr);
  return result;
}

void end_call(const JournalScope& scope, NameRecord& name) {
  if (scope.log.spans_nodes()) name.state = NameState::kOpenToOtherNodes;
  name.calls_open--;
}

}  // namespace

NameChange::NameChange(const JournalScope& scope, const FileStatus* old_file)
    : log_end_(scope.log.end()) {
  const Log& log = scope.log;
  const PathText& path = scope.buffers().first;
  Offset before = 0;
  if (old_file != nullptr) {
    separate_others_work(scope, *old_file);
    old_file_ = record_named_file(scope, *old_file, path.text());
  }
  PathText& target = scope.buffers().spare.shorten(0);
  if (old_file_ != nullptr) {
    is_old_files_last_name_ = old_file->st_nlink <= 1 || S_ISDIR(old_file->st_mode);
    // Even a new directory must be recreated by the undo, in case a rename has moved older files
    // through it.
    if (!old_file_->is_new() || S_ISDIR(old_file->st_mode)) before = log.offset_of(*old_file_);
    if (before != 0 && S_ISLNK(old_file->st_mode)) {
      target.add_from([&](char* room, size_t size) {
        return sys(SYS_readlinkat, AT_FDCWD, path.c_str(), room, size);
      });
    }
  }
  name_ = log.find_name(path.text());
  if (name_ == nullptr) name_ = log.add_name(path.text(), before, target.text());
  if (name_ == nullptr) return;
  name_->calls_open++;
  if (before == 0 || name_->facts.before != before || !log.keeps_old_data()) return;
  // A hard link keeps a regular file's data. A FIFO, socket or symbolic link can simply be made
  // again, unless it has other names, which must go on sharing its inode.
  const bool needs_link =
      S_ISREG(old_file->st_mode) || (!S_ISDIR(old_file->st_mode) && old_file->st_nlink > 1);
  if (needs_link && !old_file_->has(kLinked | kToBeRecreated)) {
    run_with_empty_descriptor_table([&] { keep_whole_file(log, *old_file_, path.c_str()); });
    has_kept_old_file_ = true;
  }
  if (!old_file_->is_new()) log.sync();
}

void NameChange::fail(const JournalScope& scope) {
  if (name_ == nullptr) return;
  // Drop the journal's link only if the old file still has the name. The call may have failed
  // because another process of the job removed the file first.
  FileStatus status{};
  if (has_kept_old_file_ &&
      sys(SYS_newfstatat, AT_FDCWD, name_->path().data(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
      status.st_ino == old_file_->facts.inode)
    run_with_empty_descriptor_table([&] { drop_link(scope.log, *old_file_); });
  if (old_file_ != nullptr && S_ISDIR(old_file_->facts.mode) &&
      scope.log.offset_of(*name_) >= log_end_)
    name_->state = NameState::kCallFailed;
  end_call(scope, *name_);
}

void NameChange::succeed(const JournalScope& scope, const FileRecord* successor) {
  if (old_file_ != nullptr && S_ISDIR(old_file_->facts.mode)) {
    scope.log.header().directories_removed++;
    if (name_ != nullptr && name_->facts.before == scope.log.offset_of(*old_file_))
      old_file_->flags |= kToBeRecreated;
  }
  if (old_file_ != nullptr && is_old_files_last_name_ && !old_file_->has(kLinked))
    old_file_->flags |= kGone;
  if (name_ == nullptr) return;
  name_->after = successor != nullptr ? scope.log.offset_of(*successor) : 0;
  end_call(scope, *name_);
}

FileRecord* NameChange::succeed_in_creating(const JournalScope& scope, PathArgument made) {
  const Log& log = scope.log;
  FileStatus status{};
  FileRecord* record = nullptr;
  if (name_ != nullptr && made.get_status(status) == 0) {
    const bool is_new = status.st_nlink <= 1 || S_ISDIR(status.st_mode);
    record = log.find_file(status);
    // The record is of an earlier file with the same inode number, which someone else has deleted.
    if (record != nullptr && is_new && log.offset_of(*record) < log_end_) {
      std::exchange(record, nullptr)->flags |= kGone;
    }
    // A new file that already has bytes was written before it had a name, as with O_TMPFILE.
    const bool is_written = is_new && made.path != nullptr && status.st_size != 0;
    if (record == nullptr)
      record =
          log.add_file(status, is_new ? Text() : name_->path(), is_written ? kWrittenInPlace : 0U);
    if (record != nullptr && is_new)
      note_activity(*record, log.tag(), read_file_clock(CLOCK_REALTIME), 0);
  }
  succeed(scope, record);
  return record;
}

long call_with_space_retry(const JournalScope& scope, Text path, FileCall call) {
  const long result = call();
  if (result >= 0 || (errno != ENOSPC && errno != EDQUOT)) return result;
  const PathText& directory = scope.buffers().spare.shorten(0).add(directory_name(path));
  FileStatus status{};
  sys(SYS_newfstatat, AT_FDCWD, directory.c_str(), &status, 0);
  return scope.release_journal_space(status.st_dev) ? call() : result;
}

long create_name(PathArgument name, FileCall call) {
  if (journal_tag == 0) return call();
  const JournalScope scope;
  FileStatus status{};
  const long found = scope.log.valid() && name.path != nullptr ? name.get_status(status) : -EINVAL;
  if (found != -ENOENT && !(found == 0 && S_ISDIR(status.st_mode))) return call();
  PathText& path = scope.buffers().first;
  if (!find_real_path(scope, name, path)) return call_unrecorded(scope, name, call);
  if (scope.is_excluded(path.text())) return call();
  if (found == 0) {
    share_directory(scope, status);
    return call();
  }
  NameChange change(scope, nullptr);
  const long result = call_with_space_retry(scope, path.text(), call);
  if (result < 0) {
    change.fail(scope);
    return result;
  }
  const FileRecord* made = change.succeed_in_creating(scope, name);
  if (made != nullptr && S_ISDIR(made->facts.mode) && scope.log.keeps_old_data())
    set_writer_mark(-1, path.c_str(), made->facts.inode, mark_of(scope.log.header()));
  // While the file had no name, its descriptors were cached as needing no record.
  if (made != nullptr && S_ISREG(made->facts.mode)) forget_all_descriptors();
  return result;
}

long add_hard_link(int from_directory, const char* from, int at_flags, PathArgument name,
                   FileCall call) {
  if (journal_tag == 0) return call();
  const JournalScope scope;
  PathArgument file = path_with_flags(from_directory, from, at_flags);
  file.follows_link = (at_flags & AT_SYMLINK_FOLLOW) != 0;
  // The file's record must have its old path. The new name may be gone again by the time that the
  // undo reaches the record.
  FileStatus status{};
  if (scope.log.valid() && from != nullptr && file.get_status(status) == 0)
    record_file(scope, file, status);
  return create_name(name, call);
}

long remove_name(PathArgument name, FileCall call) {
  if (journal_tag == 0) return call();
  const JournalScope scope;
  FileStatus status{};
  if (!scope.log.valid() || name.path == nullptr || name.get_status(status) < 0) return call();
  FileRecord* record = scope.log.find_file(status);
  if (record != nullptr && record->has(kIgnored)) return call();
  // A file that the job has created in this epoch has nothing to bring back, so its removal needs
  // no new record.
  if (record != nullptr && record->is_new() && !S_ISDIR(status.st_mode) && status.st_nlink == 1 &&
      !has_other_writer(scope, *record, name, status)) {
    const long result = call();
    if (result >= 0) record->flags |= kGone;
    return result;
  }
  if (!find_real_path(scope, name, scope.buffers().first))
    return call_unrecorded(scope, name, call);
  if (scope.is_excluded(scope.buffers().first.text())) return call();
  NameChange change(scope, &status);
  long result = call();
  if (result < 0 && errno == ENOTEMPTY &&
      remove_hidden_journal(scope, scope.buffers().first.text()))
    result = call();
  result < 0 ? change.fail(scope) : change.succeed(scope, nullptr);
  return result;
}

long rename_name(PathArgument from, PathArgument to, unsigned flags, FileCall call) {
  if (journal_tag == 0) return call();
  const JournalScope scope;
  FileStatus source{};
  FileStatus target{};
  if (!scope.log.valid() || from.path == nullptr || to.path == nullptr ||
      from.get_status(source) < 0)
    return call();
  const long found = to.get_status(target);
  const bool exchanges = (flags & RENAME_EXCHANGE) != 0;
  const bool changes_nothing = found == 0
                                   ? (flags & RENAME_NOREPLACE) != 0 || same_inode(source, target)
                                   : found != -ENOENT || exchanges;
  if (changes_nothing) return call();
  PathBuffers& paths = scope.buffers();
  if (!find_real_path(scope, from, paths.second) || !find_real_path(scope, to, paths.first))
    return call_unrecorded(scope, from, call);
  const bool is_source_excluded = scope.is_excluded(paths.second.text());
  const bool is_target_excluded = scope.is_excluded(paths.first.text());
  if ((is_source_excluded && is_target_excluded) || is_ignored(scope, source) ||
      (found == 0 && is_ignored(scope, target)))
    return call();
  if (is_source_excluded || is_target_excluded) {
    if (exchanges || S_ISDIR(source.st_mode))
      return call_unrecorded(
          scope, {AT_FDCWD, (is_source_excluded ? paths.first : paths.second).c_str()}, call);
    return is_source_excluded
               ? rename_from_excluded(scope, to, found == 0 ? &target : nullptr, call)
               : rename_to_excluded(scope, source, call);
  }

  FileRecord* moved = record_named_file(scope, source, paths.second.text());
  if (exchanges)
    return rename_in_order(scope, moved, record_named_file(scope, target, paths.first.text()),
                           call);
  NameChange change(scope, found == 0 ? &target : nullptr);
  const bool is_new_file = moved != nullptr && moved->is_new() && !S_ISDIR(source.st_mode);
  const long result = is_new_file ? call_with_space_retry(scope, paths.first.text(), call)
                                  : rename_in_order(scope, moved, nullptr, call);
  result < 0 ? change.fail(scope) : change.succeed(scope, moved);
  if (result >= 0 && is_new_file) mark_name_unused(scope, paths.second.text());
  return result;
}

}  // namespace cr
