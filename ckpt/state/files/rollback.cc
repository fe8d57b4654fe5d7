#include "ckpt/state/files/rollback.h"

#include <unistd.h>

#include <algorithm>

#include "ckpt/journal/other_writers.h"
#include "ckpt/state/files/rewrite.h"
#include "ckpt/state/files/undo/databases.h"
#include "ckpt/state/kind/inherited.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

// Checks that the file can be opened as the job had it. A restart can open the user's own file
// whatever its mode, but it does not override a mode that was changed after the checkpoint.
Status check_access(const SavedFile& file, const String& path) {
  const Result<FileStatus> status = status_of(path);
  if (!status.ok()) return {};
  const int wanted =
      (file.written ? W_OK : 0) | (file.fingerprint.depth != HashDepth::kSizeOnly ? R_OK : 0);
  const long access = sys(SYS_faccessat, AT_FDCWD, path.c_str(), wanted);
  const bool as_saved =
      status->st_uid == sys(SYS_geteuid) && (status->st_mode & ALLPERMS) == file.mode;
  return check(access == -EACCES && as_saved ? 0 : access, "cannot open ", quote(path),
               " as the job had it");
}

Status check_creatable(Text path) {
  const String directory = nearest_existing(directory_name(path));
  return check(sys(SYS_faccessat, AT_FDCWD, cat(directory, "/.").c_str(), W_OK | X_OK),
               "cannot put the missing ", quote(path), " back in ", quote(directory));
}

}  // namespace

Rollback::Rollback(const RestoreContext& restore_context, const FoundJournal& journal,
                   const WriterChecks& writer_checks)
    : restore_context_(restore_context), journal_(journal), writer_checks_(writer_checks) {
  for (const SavedFile& file : saved_files_of(restore_context.snapshot).files) {
    const Text database = database_of(file.path);
    if (file.written && database != file.path) open_databases_.emplace_back(database);
  }
}

bool Rollback::is_in_open_database(const SavedFile& file) const {
  return std::ranges::count(open_databases_, database_of(file.path)) != 0;
}

Rollback::Access Rollback::access_to(const SavedFile& file) const {
  if (!file.written) return Access::kNoWriting;
  bool appends_only = true;
  for (const FileOpening& opening : file.openings) {
    const int flags = restore_context_.snapshot.open_files[opening.id - 1].flags;
    if ((flags & O_ACCMODE) != O_WRONLY) return Access::kUpdating;
    appends_only &= (flags & O_APPEND) != 0;
  }
  return appends_only ? Access::kAppending : Access::kWritingOnly;
}

bool Rollback::is_own(const SavedFile& file, Text path) const {
  const Ownership& ownership = writer_checks_.ownership();
  return file.role == FileRole::kOwn ? !ownership.excludes(path) : ownership.names(path);
}

bool Rollback::is_undone(const SavedFile& file, Text path) const {
  return journal_.undoes(path) ||
         std::ranges::binary_search(restore_context_.shared_files.undone_paths, path) ||
         std::ranges::binary_search(journal_.undone_inodes, file.fingerprint.inode);
}

// Returns the file's present path. If the file was the job's standard input and has changed, the
// standard input of the restarting command is used instead, provided that it has the saved bytes.
String Rollback::locate(const SavedFile& file) const {
  const auto serves = [&](const String& path) {
    return examine(file, path).value_or(State::kMissing) <= State::kGrown;
  };
  String path = restore_context_.relocate(file.path);
  if (!file.standard_input || !has_inherited(restore_context_.context, 0) ||
      file.role != FileRole::kOther) {
    return path;
  }
  const FileStatus input = status_of(0).value_or({});
  if (!S_ISREG(input.st_mode) || leads_to(path, input) || serves(path)) return path;
  return serves(descriptor_path(0)) ? descriptor_path(0) : path;
}

Result<Rollback::State> Rollback::examine(const SavedFile& file, const String& path) const {
  const Result<FileStatus> status = status_of(path);
  if (!status.ok() && status.error().code == ENOENT) return State::kMissing;
  if (!status.ok()) return status.error();
  if (file.fingerprint.depth == HashDepth::kSizeOnly) return by_size(file, *status);
  // Times are trusted only for files that the job did not write, because a write through a mapping
  // need not change them.
  if (!file.written && file.role == FileRole::kOther &&
      file.fingerprint.proves_untouched(*status)) {
    return State::kSame;
  }
  CR_ASSIGN(const ReadableFile found, open_readable(path, path));
  const State state = by_size(file, found.status);
  if (state == State::kShorter) return state;
  CR_ASSIGN(const bool recognised, has_unchanged_prefix(found, file.fingerprint));
  return recognised ? state : State::kDifferent;
}

Rollback::State Rollback::by_size(const SavedFile& file, const FileStatus& status) {
  const uint64_t size = status.st_size;
  if (size == file.fingerprint.size) return State::kSame;
  return size > file.fingerprint.size ? State::kGrown : State::kShorter;
}

// Whether the job's directory has moved and nothing shows that this file has moved with it, so that
// it may be an unrelated file of the same name.
bool Rollback::may_be_unrelated_file(const SavedFile& file, const String& path, State state,
                                     const FileStatus& found) const {
  if (path == file.path || file.fingerprint.is_same_inode(path, found) || file.temporary)
    return false;
  if (restore_context_.context.is_foreign_directory) return true;
  if (restore_context_.snapshot.context.journal.empty()) return false;
  if (journal_.coverage == JournalCoverage::kComplete && file.mapped_for_writing) return false;
  return journal_.knows_all_changes() || state != State::kGrown || file.fingerprint.size == 0;
}

// Whether this temporary file was left on this node by another run of the same job.
bool Rollback::is_earlier_temporary(const SavedFile& file, const String& path,
                                    const FileStatus& found) const {
  const bool is_same_inode = file.fingerprint.is_same_inode(path, found);
  if (journal_.knows_all_changes() && is_same_inode) return false;
  if (writer_checks_.has_mark_of_this_job(path, found)) return true;
  const int64_t modified = to_nanoseconds(found.st_mtim);
  // Another part of the job may have run on this node, and have used the same name later.
  const bool is_earlier =
      modified <= file.fingerprint.modified ||
      (restore_context_.context.spans_nodes() && found.st_uid == sys(SYS_geteuid));
  return !journal::supports_writer_mark(path.c_str()) && is_earlier &&
         modified >= restore_context_.context.origin.started_at - kSecond;
}

// Whether a change that the journal does not explain should still be attributed to the job.
// check_for_other_writer() explains `is_open_for_overwriting`.
bool Rollback::is_presumed_own_change(const String& path, bool is_open_for_overwriting,
                                      const FileStatus& found) const {
  if (restore_context_.snapshot.context.journal.empty()) return true;
  switch (journal_.coverage) {
    case JournalCoverage::kNone:
      return is_open_for_overwriting || writer_checks_.has_mark_of_this_job(path, found);
    case JournalCoverage::kPartial:
      return is_open_for_overwriting;
    case JournalCoverage::kEvicted:
      return writer_checks_.has_mark_of_later_run(path, found);
    case JournalCoverage::kComplete:
      break;
  }
  return false;
}

std::optional<Rollback::Decision> Rollback::check_for_other_writer(const SavedFile& file,
                                                                   const String& path, State state,
                                                                   const FileStatus& found) const {
  const Access access = access_to(file);
  // A file is open for overwriting if the job has it open for writing, other than only to append.
  // The job would overwrite such a file, or depends on what it wrote there.
  const bool is_open_for_overwriting = access >= Access::kWritingOnly;
  const Action otherwise = is_open_for_overwriting ? Action::kRefuse : Action::kLeave;
  if (writer_checks_.has_mark_of_another_job(path, found)) {
    const bool is_in_the_way = (file.temporary && !file.fingerprint.is_same_inode(path, found)) ||
                               is_in_open_database(file);
    return Decision{is_in_the_way ? Action::kRefuse : Action::kLeave,
                    "another job has written to it"};
  }
  if (writer_checks_.is_open_for_writing_elsewhere(path, found))
    return Decision{otherwise, "another process holds it open for writing"};
  if (writer_checks_.is_declared_own(path)) return std::nullopt;
  if (state == State::kShorter && file.carried) {
    const Result<ReadableFile> start = open_readable(path, path);
    if (start.ok() && is_prefix_of_saved_data(*start, file, restore_context_.image).value_or(false))
      return std::nullopt;
  }
  if (may_be_unrelated_file(file, path, state, found))
    return Decision{otherwise, "the job's directory has moved, and this may be another's file"};
  if (file.mapped_for_writing || is_presumed_own_change(path, is_open_for_overwriting, found))
    return std::nullopt;
  if (file.temporary && is_earlier_temporary(file, path, found)) return std::nullopt;
  if (file.temporary && !file.fingerprint.is_same_inode(path, found))
    return Decision{Action::kRefuse, "it is not the job's temporary file of that name"};
  // The job would overwrite these bytes if they were left, so displacing them is safer.
  const bool has_only_grown = state == State::kGrown && !is_in_open_database(file);
  if (access == Access::kWritingOnly ||
      (is_open_for_overwriting && has_only_grown && journal_.coverage == JournalCoverage::kEvicted))
    return std::nullopt;
  return Decision{otherwise, journal_.knows_all_changes()
                                 ? "someone else has written to it"
                                 : "ckpt cannot tell who has written to it"};
}

Rollback::Decision Rollback::decide(const SavedFile& file, const String& path, State state) const {
  const bool is_log = access_to(file) == Access::kAppending;
  if (state == State::kSame) return {};
  if (file.openings.empty() && writer_checks_.ownership().excludes(path)) return {};
  if (state == State::kMissing) {
    return {file.carried ? Action::kPutBack : is_log ? Action::kCreateEmpty : Action::kRefuse};
  }
  const Decision otherwise{state == State::kGrown || is_log ? Action::kLeave : Action::kRefuse};
  if (!is_own(file, path)) return otherwise;
  const FileStatus found = status_of(path).value_or({});
  if (const auto objection = check_for_other_writer(file, path, state, found)) return *objection;
  if (state == State::kGrown) return {Action::kCutBack};
  return file.carried ? Decision{Action::kPutBack} : otherwise;
}

String Rollback::describe(const SavedFile& file, Text path, State state, Decision decision) const {
  constexpr Text kChanges[] = {"", " has grown since the checkpoint", " is missing",
                               " is shorter than at the checkpoint",
                               " is different from what it was at the checkpoint"};
  const String change = cat(quote(path), kChanges[static_cast<int>(state)]);
  if (!decision.reason.empty()) return cat(change, ": ", decision.reason);
  if (state == State::kGrown || (file.role != FileRole::kOwn && !file.temporary) ||
      writer_checks_.ownership().excludes(path))
    return change;
  return cat(change, ", and at ", human_size(file.fingerprint.size),
             " it was too large to travel in the image without --own");
}

Error Rollback::refusal(const SavedFile& file, Text path, State state, Decision decision) const {
  const String change = describe(file, path, state, decision);
  if (is_in_open_database(file) && !decision.reason.empty()) {
    return failure(change, ", and the job had that database in use; ",
                   file.carried ? "move it away with its -wal, -shm and -journal files to have the "
                                  "job's own put back, or "
                                : "",
                   "start over with --fresh");
  }
  return failure(change,
                 file.carried && !decision.reason.empty()
                     ? "; move it away to have the job's own put back"
                     : "; bring back the file that the job had",
                 ", or go on with it as it is with ",
                 file.openings.empty() ? "--shared and its name" : "--allow files");
}

bool Rollback::is_edited_script(const SavedFile& file) const {
  return file.is_script && examine(file, locate(file)).value_or(State::kMissing) != State::kSame;
}

Status Rollback::check(const SavedFile& file) const {
  const String path = locate(file);
  if (is_undone(file, path) || is_edited_script(file)) return {};
  CR_TRY(check_access(file, path));
  const Result<FileStatus> status = status_of(path);
  if (status.ok() && !S_ISREG(status->st_mode)) {
    return failure(quote(path), " is not a regular file any more; move it away");
  }
  if (!status.ok() && (file.carried || access_to(file) == Access::kAppending))
    return check_creatable(path);
  if (restore_context_.context.settings.allow.files) return {};
  CR_ASSIGN(const State state, examine(file, path));
  const Decision decision = decide(file, path, state);
  return decision.action == Action::kRefuse ? refusal(file, path, state, decision) : Status();
}

Status Rollback::restore_own_directories(const SavedFiles& saved, ChangeReport& report) const {
  Vector<String> known;
  for (const String& directory : saved.named_directories) {
    known.push_back(restore_context_.relocate(directory));
    if (!writer_checks_.ownership().excludes(known.back())) CR_TRY(make_directories(known.back()));
  }
  if (!saved.has_patterns || journal_.knows_all_changes()) return {};
  for (const String& path : saved.named) known.push_back(restore_context_.relocate(path));
  for (const SavedFile& file : saved.files) known.push_back(restore_context_.relocate(file.path));
  std::ranges::sort(known);
  Status unseen;
  const Ownership then(restore_context_.context, restore_context_.snapshot.context.settings.own,
                       restore_context_.image.path());
  for (const Ownership::Entry& entry : then.list_named(unseen)) {
    if (std::ranges::binary_search(known, entry.path) || !S_ISREG(entry.status.st_mode)) continue;
    report.left(entry.path,
                cat(quote(entry.path), " did not exist at the checkpoint, and is left as it is, ",
                    "since no journal says whether the job made it"));
  }
  return {};
}

Result<String> Rollback::restore(const SavedFile& file, DisplacedFiles& displaced,
                                 ChangeReport& report) const {
  const String path = locate(file);
  const Result<FileStatus> status = status_of(path);
  const bool allowed = restore_context_.context.settings.allow.files;
  // If `checked` is true, check() has already read the file and found that it still starts with the
  // saved bytes, so comparing the size is enough.
  const bool checked = status.ok() && !file.carried && !allowed && !is_undone(file, path) &&
                       access_to(file) != Access::kAppending;
  CR_ASSIGN(const State state, checked ? by_size(file, *status) : examine(file, path));
  const Decision decision = decide(file, path, state);
  if (decision.action == Action::kCutBack) {
    CR_TRY(truncate_to_saved_size(file, path, displaced, report));
  } else if (decision.action == Action::kPutBack) {
    CR_TRY(rewrite_from_image(file, path, restore_context_.image, displaced, report));
    if (file.temporary) set_job_writer_mark(path, restore_context_.context);
  } else if (decision.action == Action::kCreateEmpty) {
    CR_TRY(make_directories(directory_name(path)));
    CR_TRY(open_file(path, O_WRONLY | O_CREAT, file.mode & ACCESSPERMS));
    report.left(path, cat("the log ", quote(path), " is gone, and the job starts it again"));
  } else if (decision.action == Action::kLeave) {
    const bool may_repeat = (file.written || is_own(file, path)) && !journal_.knows_all_changes();
    report.left(path, cat(describe(file, path, state, decision), ", and is left as it is",
                          may_repeat ? "; lines may appear twice. If only this job writes to it, "
                                       "--own with its exact name takes it back in time"
                                     : ""));
  } else if (decision.action == Action::kRefuse) {
    if (!allowed) return refusal(file, path, state, decision);
    log_warning(describe(file, path, state, decision), "; going on because of --allow files");
    if (state == State::kMissing) return String();
  } else if (status.ok() && file.fingerprint.depth == HashDepth::kSampled &&
             to_nanoseconds(status->st_mtim) != file.fingerprint.modified) {
    log_warning(quote(path),
                " has a new date and is too large to compare in full; samples of it "
                "are as they were");
  }
  return path;
}

}  // namespace cr
