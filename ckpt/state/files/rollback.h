// Compares the files that the image describes with what they were, after the journal has been
// undone, and restores the job's own from the image. Every step leaves a state from which the next
// restart reaches the same end, so it may be killed anywhere.
#pragma once

#include "ckpt/state/files/change_report.h"
#include "ckpt/state/files/displaced.h"
#include "ckpt/state/files/undo/authorship.h"

namespace cr {

class Rollback {
 public:
  Rollback(const Restoration& restoration, const FoundJournal& journal,
           const Authorship& authorship);

  // Refuses a file that the job cannot go on with, and changes nothing. A file that the undo is
  // going to change is judged by restore().
  Status check(const SavedFile& file) const;

  // Makes the missing directories that --own covered. If the journal cannot tell who made the files
  // that --own covers now and did not then, this warns of them.
  Status restore_tree(const SavedFiles& saved, ChangeReport& report) const;
  // Returns the path to open, or none if the file is missing.
  Result<String> restore(const SavedFile& file, Displaced& displaced, ChangeReport& report) const;

  bool is_edited_script(const SavedFile& file) const;

 private:
  enum class State : uint8_t { kSame, kGrown, kMissing, kShorter, kDifferent };
  enum class Action : uint8_t { kNothing, kCutBack, kPutBack, kStartAgain, kLeave, kRefuse };
  // The job's use of the file at the checkpoint.
  enum class Access : uint8_t { kNoWriting, kAppending, kWritingOnly, kUpdating };

  struct Decision {
    Action action = Action::kNothing;
    Text reason;  // Why a changed file of the job's own is left or refused.
  };

  static State by_size(const SavedFile& file, const FileStatus& status);
  Access access_to(const SavedFile& file) const;
  bool is_own(const SavedFile& file, Text path) const;
  // Whether the file is part of an SQLite database whose log or journal the job had open.
  bool is_in_open_database(const SavedFile& file) const;
  bool is_undone(const SavedFile& file, Text path) const;
  String locate(const SavedFile& file) const;
  Result<State> examine(const SavedFile& file, const String& path) const;
  Decision decide(const SavedFile& file, const String& path, State state) const;
  // Nothing if the change to a file of the job's own is the job's, or must be taken for that.
  std::optional<Decision> object_to_change(const SavedFile& file, const String& path, State state,
                                           const FileStatus& found) const;
  bool is_presumed_own_change(const String& path, bool is_held, const FileStatus& found) const;
  bool is_strangers_file(const SavedFile& file, const String& path, State state,
                         const FileStatus& found) const;
  bool is_earlier_temporary(const SavedFile& file, const String& path,
                            const FileStatus& found) const;
  String describe(const SavedFile& file, Text path, State state, Decision decision) const;
  Error refusal(const SavedFile& file, Text path, State state, Decision decision) const;

  const Restoration& restoration_;
  const FoundJournal& journal_;
  const Authorship& authorship_;
  Vector<String> open_databases_;
};

}  // namespace cr
