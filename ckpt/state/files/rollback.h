// Compares the job's named files with what they were, and takes its own back in time. Every step
// leaves a state from which the next restart reaches the same end, so it may be killed anywhere.
#pragma once

#include "ckpt/state/files/displaced.h"
#include "ckpt/state/files/ownership.h"
#include "ckpt/state/files/saved_file.h"

namespace cr {

class Rollback {
 public:
  explicit Rollback(const Restoration& restoration);

  // These refuse what the job cannot go on with, and change nothing.
  Status check(const SavedFile& file) const;
  Status check_tree(const SavedFiles& saved) const;

  // Moves away what --own covers and the checkpoint did not see, and makes missing directories.
  Status restore_tree(const SavedFiles& saved);
  // For a file that has passed check(). Returns the path to open, or none if it is missing.
  Result<String> restore(const SavedFile& file);
  // Accounts for the changes that had no message of their own.
  void summarize() const;

  bool is_edited_script(const SavedFile& file) const;

 private:
  enum class State : uint8_t { kSame, kGrown, kMissing, kShorter, kDifferent };

  static State by_size(const SavedFile& file, const FileStatus& status);
  bool is_own(const SavedFile& file, Text path) const;
  String locate(const SavedFile& file) const;
  Result<State> examine(const SavedFile& file, const String& path) const;
  String describe(const SavedFile& file, Text path, State state) const;

  // What --own covers and the checkpoint did not see. A directory follows what is in it.
  Vector<Ownership::Entry> find_latecomers(const SavedFiles& saved) const;
  Status move_away(const Ownership::Entry& entry);
  Status cut_back(const SavedFile& file, const String& path);
  Status put_back(const SavedFile& file, const String& path, State state);
  Result<String> empty_for_rewriting(const SavedFile& file, const String& path);
  void report(const String& change);

  const Restoration& restoration_;
  Ownership then_;  // With the checkpoint's --own.
  Ownership now_;   // With the restarter's.
  Displaced displaced_;
  size_t changes_ = 0;
  size_t harmless_changes_ = 0;  // Those that displaced nothing.
};

}  // namespace cr
