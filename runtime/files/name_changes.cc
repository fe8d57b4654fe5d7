#include "runtime/files/name_changes.h"

#include <linux/fs.h>

#include "ckpt/journal/old_data.h"
#include "ckpt/journal/other_writers.h"
#include "ckpt/state/files/path_names.h"
#include "runtime/files/descriptor_cache.h"
#include "runtime/files/hidden_journal.h"

namespace cr {

using namespace journal;

namespace {

FileRecord* record_named_file(const JournalStep& step, const FileStatus& status, Text path) {
  FileRecord* record = step.log.find_file(status);
  return record != nullptr ? record : step.log.add_file(status, path);
}

bool is_ignored(const JournalStep& step, const FileStatus& status) {
  const FileRecord* record = step.log.find_file(status);
  return record != nullptr && record->has(kIgnored);
}

// For a call whose path could not be found out.
long call_unrecorded(const JournalStep& step, PathArgument name, FileCall call) {
  const long result = call();
  if (result >= 0) step.note_unrecorded(name.path);
  return result;
}

// Another job that makes sure of the same directory counts on it, though it may be empty still.
void share_directory(const JournalStep& step, const FileStatus& status) {
  const char* const path = step.buffers().first.c_str();
  const WriterMark own = mark_of(step.log.header());
  if (!read_writer_mark(-1, path, status.st_ino).is_of_another(own.job)) return;
  set_writer_mark(-1, path, status.st_ino, own);
  // The mark must not pass for this job's own, if it is the one that made the directory.
  if (FileRecord* record = step.log.find_file(status)) record->flags |= kHasOtherWriter;
}

// Such a rename changes what the paths in earlier records mean, so it is undone in its turn.
long rename_in_order(const JournalStep& step, FileRecord* moved, FileRecord* exchanged,
                     FileCall call) {
  const Log& log = step.log;
  RenameRecord* record = log.append<RenameRecord>(
      {moved != nullptr ? log.offset_of(*moved) : 0,
       exchanged != nullptr ? log.offset_of(*exchanged) : 0, read_file_clock(CLOCK_REALTIME)},
      step.buffers().second.text(), step.buffers().first.text());
  log.header().generation++;
  log.sync();
  const long result = call_with_room(step, step.buffers().first.text(), call);
  log.header().generation++;
  if (record != nullptr) record->state = result < 0 ? CallState::kFailed : CallState::kSucceeded;
  return result;
}

// The job is about to take the name in the step's first buffer from `occupant`. If the job has used
// the name before in this epoch, the undo passes over whatever had it in between. So a file that
// holds someone else's work gets records of its own, as if it were older than the epoch.
void separate_others_work(const JournalStep& step, const FileStatus& occupant) {
  const Log& log = step.log;
  const PathText& path = step.buffers().first;
  NameRecord* name = log.find_name(path.text());
  FileRecord* record = log.find_file(occupant);
  if (S_ISDIR(occupant.st_mode) || !log.keeps_old_data()) return;
  if (record != nullptr && record->is_new()) {
    if (!has_other_writer(step, *record, {AT_FDCWD, path.c_str()}, occupant)) return;
    record->flags |= kGone;
    log.add_file(occupant, path.text(), kHasOtherWriter);
    forget_all_descriptors();
  } else if (name == nullptr ||
             (record != nullptr && (log.offset_of(*record) == name->facts.before ||
                                    log.offset_of(*record) == name->after))) {
    return;
  } else if (record == nullptr && name->calls_open == 0) {
    // With an open call, another process of the job may just have made the file.
    log.add_file(occupant, path.text(), kHasOtherWriter);
  }
  if (name != nullptr) name->is_closed = 1;
}

void vacate_name(const JournalStep& step, Text path) {
  if (NameRecord* name = step.log.find_name(path)) name->after = 0;
}

}  // namespace

NameChange::NameChange(const JournalStep& step, const FileStatus* occupant)
    : log_end_(step.log.end()) {
  const Log& log = step.log;
  const PathText& path = step.buffers().first;
  Offset before = 0;
  if (occupant != nullptr) {
    separate_others_work(step, *occupant);
    occupant_ = record_named_file(step, *occupant, path.text());
  }
  PathText& target = step.buffers().spare.shorten(0);
  if (occupant_ != nullptr) {
    is_occupants_last_name_ = occupant->st_nlink <= 1 || !S_ISREG(occupant->st_mode);
    // The undo needs a new directory again, if a later rename has moved older files through it.
    if (!occupant_->is_new() || S_ISDIR(occupant->st_mode)) before = log.offset_of(*occupant_);
    if (before != 0 && S_ISLNK(occupant->st_mode)) {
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
  if (S_ISREG(occupant->st_mode) && !occupant_->has(kLinked | kToBeRecreated)) {
    run_with_own_descriptors([&] { keep_whole_file(log, *occupant_, path.c_str()); });
    has_kept_occupant_ = true;
  }
  if (!occupant_->is_new()) log.sync();
}

void NameChange::fail(const JournalStep& step) {
  if (name_ == nullptr) return;
  // The call may have failed because another process of the job was faster.
  FileStatus status{};
  if (has_kept_occupant_ &&
      sys(SYS_newfstatat, AT_FDCWD, name_->path().data(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
      status.st_ino == occupant_->facts.inode)
    run_with_own_descriptors([&] { drop_link(step.log, *occupant_); });
  name_->calls_open--;
}

void NameChange::succeed(const JournalStep& step, const FileRecord* successor) {
  if (occupant_ != nullptr && S_ISDIR(occupant_->facts.mode)) {
    step.log.header().directories_removed++;
    if (name_ != nullptr && name_->facts.before == step.log.offset_of(*occupant_))
      occupant_->flags |= kToBeRecreated;
  }
  if (occupant_ != nullptr && is_occupants_last_name_ && !occupant_->has(kLinked))
    occupant_->flags |= kGone;
  if (name_ == nullptr) return;
  name_->after = successor != nullptr ? step.log.offset_of(*successor) : 0;
  name_->calls_open--;
}

FileRecord* NameChange::succeed_in_creating(const JournalStep& step, PathArgument made) {
  const Log& log = step.log;
  FileStatus status{};
  FileRecord* record = nullptr;
  if (name_ != nullptr && made.examine(status) == 0) {
    const bool is_new = status.st_nlink <= 1 || S_ISDIR(status.st_mode);
    record = log.find_file(status);
    // Someone else has deleted the file that had this inode before.
    if (record != nullptr && is_new && log.offset_of(*record) < log_end_) {
      std::exchange(record, nullptr)->flags |= kGone;
    }
    // A file that has bytes already was written under no name, as with O_TMPFILE.
    const bool is_written = is_new && made.path != nullptr && status.st_size != 0;
    if (record == nullptr)
      record =
          log.add_file(status, is_new ? Text() : name_->path(), is_written ? kWrittenInPlace : 0U);
    if (record != nullptr && is_new)
      note_activity(*record, log.tag(), read_file_clock(CLOCK_REALTIME), 0);
  }
  succeed(step, record);
  return record;
}

long call_with_room(const JournalStep& step, Text path, FileCall call) {
  const long result = call();
  if (result >= 0 || (errno != ENOSPC && errno != EDQUOT)) return result;
  const PathText& directory = step.buffers().spare.shorten(0).add(directory_name(path));
  FileStatus status{};
  sys(SYS_newfstatat, AT_FDCWD, directory.c_str(), &status, 0);
  return step.make_room(status.st_dev) ? call() : result;
}

long create_name(PathArgument name, FileCall call) {
  if (journal_tag == 0) return call();
  const JournalStep step;
  FileStatus status{};
  const long found = step.log.valid() && name.path != nullptr ? name.examine(status) : -EINVAL;
  if (found != -ENOENT && !(found == 0 && S_ISDIR(status.st_mode))) return call();
  PathText& path = step.buffers().first;
  if (!find_real_path(step, name, path)) return call_unrecorded(step, name, call);
  if (step.is_excluded(path.text())) return call();
  if (found == 0) {
    share_directory(step, status);
    return call();
  }
  NameChange change(step, nullptr);
  const long result = call_with_room(step, path.text(), call);
  if (result < 0) {
    change.fail(step);
    return result;
  }
  const FileRecord* made = change.succeed_in_creating(step, name);
  if (made != nullptr && S_ISDIR(made->facts.mode) && step.log.keeps_old_data())
    set_writer_mark(-1, path.c_str(), made->facts.inode, mark_of(step.log.header()));
  // A descriptor of a file that had no name was noted as not worth recording.
  if (made != nullptr && S_ISREG(made->facts.mode)) forget_all_descriptors();
  return result;
}

long remove_name(PathArgument name, FileCall call) {
  if (journal_tag == 0) return call();
  const JournalStep step;
  FileStatus status{};
  if (!step.log.valid() || name.path == nullptr || name.examine(status) < 0) return call();
  FileRecord* record = step.log.find_file(status);
  if (record != nullptr && record->has(kIgnored)) return call();
  if (record != nullptr && record->is_new() && !S_ISDIR(status.st_mode) && status.st_nlink == 1 &&
      !has_other_writer(step, *record, name, status)) {
    const long result = call();
    if (result >= 0) record->flags |= kGone;
    return result;
  }
  if (!find_real_path(step, name, step.buffers().first)) return call_unrecorded(step, name, call);
  if (step.is_excluded(step.buffers().first.text())) return call();
  NameChange change(step, &status);
  long result = call();
  if (result < 0 && errno == ENOTEMPTY && remove_hidden_journal(step, step.buffers().first.text()))
    result = call();
  result < 0 ? change.fail(step) : change.succeed(step, nullptr);
  return result;
}

long rename_name(PathArgument from, PathArgument to, unsigned flags, FileCall call) {
  if (journal_tag == 0) return call();
  const JournalStep step;
  FileStatus source{};
  FileStatus target{};
  if (!step.log.valid() || from.path == nullptr || to.path == nullptr || from.examine(source) < 0)
    return call();
  const long found = to.examine(target);
  const bool exchanges = (flags & RENAME_EXCHANGE) != 0;
  const bool changes_nothing = found == 0
                                   ? (flags & RENAME_NOREPLACE) != 0 || same_inode(source, target)
                                   : found != -ENOENT || exchanges;
  if (changes_nothing) return call();
  PathBuffers& paths = step.buffers();
  if (!find_real_path(step, from, paths.second) || !find_real_path(step, to, paths.first))
    return call_unrecorded(step, from, call);
  if (step.is_excluded(paths.first.text()) || step.is_excluded(paths.second.text()) ||
      is_ignored(step, source) || (found == 0 && is_ignored(step, target)))
    return call();

  FileRecord* moved = record_named_file(step, source, paths.second.text());
  if (exchanges)
    return rename_in_order(step, moved, record_named_file(step, target, paths.first.text()), call);
  NameChange change(step, found == 0 ? &target : nullptr);
  const bool is_new_file = moved != nullptr && moved->is_new() && !S_ISDIR(source.st_mode);
  const long result = is_new_file ? call_with_room(step, paths.first.text(), call)
                                  : rename_in_order(step, moved, nullptr, call);
  result < 0 ? change.fail(step) : change.succeed(step, moved);
  if (result >= 0 && is_new_file) vacate_name(step, paths.second.text());
  return result;
}

}  // namespace cr
