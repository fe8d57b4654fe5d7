// Decides at a restart whether a file on disk was written by the job alone. A restart may remove,
// truncate or overwrite only such files. A "writer" here is any process that writes to a file, not
// ImageWriter or the background writer.
#pragma once

#include "ckpt/state/files/common/temporary_files.h"
#include "ckpt/state/kind/restore_context.h"
#include "ckpt/state/paths/ownership.h"
#include "ckpt/sys/clock.h"

namespace cr {

// Takes a lease with F_SETLEASE, and returns the result of the system call.
long take_lease(int fd, int type);

// The checks that do not depend on an epoch. Both the journal's undo and Rollback use them.
class WriterChecks {
 public:
  WriterChecks(const RestoreContext& restore_context, const FoundJournal& journal);

  const Ownership& ownership() const { return ownership_; }
  // Whether a restart must never touch the path: --shared covers it, it is a file of ckpt's, or it
  // is the stdout or stderr of the command that restarts the job.
  bool is_excluded(const String& path) const;
  // Whether the user has declared that every change to the file is the job's. --own must give the
  // exact path. That --own must also be new at this restart, unless the journal is incomplete and
  // the job is not in a foreign directory.
  bool is_declared_own(Text path) const;
  bool is_temporary(Text path) const { return temporary_.contains(path); }
  // For a job that spans nodes: whether each node has a file system of its own at this path.
  bool is_node_local(Text path) const;
  bool has_mark_of_this_job(const String& path, const FileStatus& found) const;
  bool has_mark_of_another_job(const String& path, const FileStatus& found) const;
  // Whether the file was written by a run that resumed from this checkpoint or from a later one.
  bool has_mark_of_later_run(const String& path, const FileStatus& found) const;
  // Whether another process has the file open for writing. This can be detected only on a local
  // file system.
  bool is_open_for_writing_elsewhere(const String& path, const FileStatus& found) const;

 private:
  const RestoreContext& restore_context_;
  Ownership ownership_at_checkpoint_;  // Uses the --own patterns of the checkpoint.
  Ownership ownership_;                // Uses the --own patterns of the restart.
  TemporaryDirectories temporary_;
  const FoundJournal& journal_;
  // When all waiting for others to close files ends. 0 before any wait.
  mutable int64_t deadline_ = 0;
  // The directory that is_node_local() has examined last, and the answer for it.
  mutable std::pair<String, bool> last_directory_;
  mutable Vector<uint64_t> shared_devices_;  // Sorted. Empty until is_node_local() needs them.
};

// Compares the records of one epoch with the files that are on disk now.
class EpochFiles {
 public:
  EpochFiles(const journal::Epoch& epoch, const RestoreContext& restore_context,
             const WriterChecks& writer_checks);

  const journal::Epoch& epoch() const { return epoch_; }
  // False if the host may have crashed before the log's last updates reached the disk.
  bool is_record_current() const { return is_from_this_boot_; }
  String locate(Text recorded_path) const { return relocation_(recorded_path); }

  // Whether `found` is the recorded file. `inode` is the number that `found` had while the job ran.
  bool is_same_file(const journal::FileRecord& file, uint64_t inode, const FileStatus& found) const;
  bool has_other_writer(const journal::FileRecord& file, const String& path,
                        const FileStatus& found) const;
  // Returns the record of `found` if the job put that file under the name, or null. `inode` is the
  // number that the file had while the job ran.
  const journal::FileRecord* find_file_under_name(const journal::NameRecord& name, uint64_t inode,
                                                  const FileStatus& found) const;
  // Whether `found` is what a later restart has put in place of a file that the job made under the
  // name. A restart binds sockets again, and on another node it makes temporary directories again.
  bool is_remade_by_restart(const journal::NameRecord& name, const FileStatus& found) const;
  bool has_record_of(uint64_t inode) const { return std::ranges::binary_search(inodes_, inode); }
  // Whether the directory's tree holds a file that someone else wrote after `time`. `is_recorded`
  // tells whether the log has a record of a file.
  bool contains_files_of_others(const String& directory, int64_t time,
                                FunctionRef<bool(const FileStatus&)> is_recorded) const;
  // Returns the records of the file's old data, in the order of the log.
  Vector<journal::BlocksRecord::Facts> kept_blocks(const journal::FileRecord& file) const;

 private:
  int64_t mtime_margin(const String& path) const;

  const journal::Epoch& epoch_;
  const WriterChecks& writer_checks_;
  Relocation relocation_;
  bool is_from_this_boot_;
  Vector<uint64_t> inodes_;  // The inodes of all file records, sorted.
  // The files that the job has created and not deleted, sorted by inode.
  Vector<const journal::FileRecord*> new_files_;
  // Sorted by file, and then in the order of the log.
  Vector<const journal::BlocksRecord*> blocks_;
};

}  // namespace cr
