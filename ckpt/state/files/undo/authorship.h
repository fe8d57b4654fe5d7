// Decides at a restart whether what is found under a name is the job's work alone. Nothing else
// may be removed, cut or overwritten.
#pragma once

#include "ckpt/state/files/ownership.h"
#include "ckpt/state/files/temporary_files.h"
#include "ckpt/state/restoration.h"
#include "ckpt/sys/clock.h"

namespace cr {

// Returns the kernel's result.
long take_lease(int fd, int type);

// What holds for every epoch, and for the files that the image itself restores.
class Authorship {
 public:
  Authorship(const Restoration& restoration, const FoundJournal& journal);

  const Ownership& ownership() const { return now_; }
  // Whether a restart never touches the path: --shared covers it, or it is ckpt's or a stream's.
  bool is_excluded(const String& path) const;
  // Whether the user has said that every change to the file is the job's. --own must spell its
  // name, and either be new at this restart or stand in for what the journal does not know.
  bool is_claimed(Text path) const;
  bool is_temporary(Text path) const { return temporary_.hold(path); }
  bool has_mark_of_this_job(const String& path, const FileStatus& found) const;
  bool has_mark_of_another_job(const String& path, const FileStatus& found) const;
  // Whether a run that began from this checkpoint, or from a later one, has written the file.
  bool has_mark_of_later_run(const String& path, const FileStatus& found) const;
  // Only a local file system tells.
  bool is_open_for_writing_elsewhere(const String& path, const FileStatus& found) const;

 private:
  const Restoration& restoration_;
  Ownership then_;  // With the checkpoint's --own.
  Ownership now_;   // With the restarter's.
  TemporaryDirectories temporary_;
  const FoundJournal& journal_;
  mutable int64_t deadline_ = 0;
};

// What one epoch's records say of the files that are there now.
class EpochFiles {
 public:
  EpochFiles(const journal::Epoch& epoch, const Restoration& restoration,
             const Authorship& authorship);

  const journal::Epoch& epoch() const { return epoch_; }
  bool is_record_current() const { return is_from_this_boot_; }
  String locate(Text recorded_path) const { return relocation_(recorded_path); }

  // `inode` is the record's, unless the undo has had to make the file again.
  bool is_same_file(const journal::FileRecord& file, uint64_t inode, const FileStatus& found) const;
  bool has_other_writer(const journal::FileRecord& file, const String& path,
                        const FileStatus& found) const;
  // The record of the file that the job has put under a name, if that file is `found`. `inode`
  // is the number that it had while the job ran.
  const journal::FileRecord* find_occupant(const journal::NameRecord& name, uint64_t inode,
                                           const FileStatus& found) const;
  bool has_record_of(uint64_t inode) const { return std::ranges::binary_search(inodes_, inode); }
  // Whether a directory holds a file that has been written after `time`, and not by the job.
  // `is_recorded` tells whether the log has a record of a file.
  bool holds_others_files(const String& directory, int64_t time,
                          FunctionRef<bool(const FileStatus&)> is_recorded) const;
  // In the order of the log.
  Vector<journal::BlocksRecord::Facts> kept_blocks(const journal::FileRecord& file) const;

 private:
  int64_t date_margin(const String& path) const;

  const journal::Epoch& epoch_;
  const Authorship& authorship_;
  Relocation relocation_;
  bool is_from_this_boot_;
  Vector<uint64_t> inodes_;                       // Of all records, in order.
  Vector<const journal::FileRecord*> new_files_;  // In order of inode.
  Vector<const journal::BlocksRecord*> blocks_;   // By file, and then in the log's order.
};

}  // namespace cr
