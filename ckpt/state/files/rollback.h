// Compares each file in the image with the file on disk, after the journal has been undone, and
// rolls the job's own files back. A restart may be killed at any step, and the next restart then
// reaches the same result.
#pragma once

#include "ckpt/state/files/undo/change_report.h"
#include "ckpt/state/files/undo/displaced_files.h"
#include "ckpt/state/files/undo/writer_checks.h"

namespace cr {

class Rollback {
 public:
  Rollback(const RestoreContext& restore_context, const FoundJournal& journal,
           const WriterChecks& writer_checks);

  // Fails if the job cannot resume with the file as it is on disk. Changes nothing. A file that the
  // journal's undo will change is skipped here and checked by restore().
  Status check(const SavedFile& file) const;

  // Creates the missing directories that --own covered. Also warns about files that --own covers
  // and that are new since the checkpoint, if the journal cannot tell who made them.
  Status restore_own_directories(const SavedFiles& saved, ChangeReport& report) const;
  // Rolls the file back if needed. Returns the path to open, or an empty string if it is missing.
  Result<String> restore(const SavedFile& file, DisplacedFiles& displaced,
                         ChangeReport& report) const;

  // Whether the file is a script that has changed or is missing. The job then reads the saved copy.
  bool is_edited_script(const SavedFile& file) const;

 private:
  // How the file on disk compares with its fingerprint. With kGrown, the saved bytes are unchanged
  // and more follow them.
  enum class State : uint8_t { kSame, kGrown, kMissing, kShorter, kDifferent };
  // kNothing is for a file that needs no change, and kLeave for a changed file that stays as it is.
  // kCutBack truncates the file to its saved size, and kPutBack rewrites it from the image.
  // kCreateEmpty creates an empty file in place of a missing file that the job only appends to.
  enum class Action : uint8_t { kNothing, kCutBack, kPutBack, kCreateEmpty, kLeave, kRefuse };
  // How the job had the file open at the checkpoint. kAppending is O_WRONLY with O_APPEND, and
  // kWritingOnly is O_WRONLY without it. With kUpdating, the job both writes and reads the file.
  enum class Access : uint8_t { kNoWriting, kAppending, kWritingOnly, kUpdating };

  struct Decision {
    Action action = Action::kNothing;
    Text reason;  // Why a changed file of the job's own is left alone or refused.
  };

  static State by_size(const SavedFile& file, const FileStatus& status);
  Access access_to(const SavedFile& file) const;
  bool is_own(const SavedFile& file, Text path) const;
  // Whether the file is part of an SQLite database whose -wal, -shm or -journal the job had open.
  bool is_in_open_database(const SavedFile& file) const;
  bool is_undone(const SavedFile& file, Text path) const;
  String locate(const SavedFile& file) const;
  Result<State> examine(const SavedFile& file, const String& path) const;
  Decision decide(const SavedFile& file, const String& path, State state) const;
  // Returns a decision if someone else may have changed this file of the job's own. Returns nothing
  // if the change counts as the job's and can be rolled back.
  std::optional<Decision> check_for_other_writer(const SavedFile& file, const String& path,
                                                 State state, const FileStatus& found) const;
  bool is_presumed_own_change(const String& path, bool is_open_for_overwriting,
                              const FileStatus& found) const;
  bool may_be_unrelated_file(const SavedFile& file, const String& path, State state,
                             const FileStatus& found) const;
  bool is_earlier_temporary(const SavedFile& file, const String& path,
                            const FileStatus& found) const;
  String describe(const SavedFile& file, Text path, State state, Decision decision) const;
  Error refusal(const SavedFile& file, Text path, State state, Decision decision) const;

  const RestoreContext& restore_context_;
  const FoundJournal& journal_;
  const WriterChecks& writer_checks_;
  Vector<String> open_databases_;
};

}  // namespace cr
