// Saves and restores what the job has created in $TMPDIR, /tmp and /dev/shm. Those files would stay
// behind on the old node, so the image carries them. The journal tells which files are the job's.
#pragma once

#include "ckpt/journal/epoch.h"
#include "ckpt/state/files/common/saved_file.h"
#include "ckpt/state/paths/ownership.h"

namespace cr {

// The total size of temporary files that an image carries. Further files are carried only if --own
// names them.
uint64_t max_temporary_bytes();

class TemporaryDirectories {
 public:
  // `own` lists the directories that the job itself has set as $TMPDIR for its programs.
  TemporaryDirectories(const JobContext& context, std::span<const String> own);

  bool contains(Text path) const;

 private:
  Vector<String> roots_;
  // The job's working directory, if both that directory and the image are below one of `roots_`,
  // and otherwise empty. Files in that directory do not count as temporary.
  String working_directory_;
};

// Returns the job's temporary files that still exist, sorted by path.
Vector<Ownership::Entry> list_temporary_files(const journal::Epoch& epoch,
                                              const TemporaryDirectories& directories,
                                              const Ownership& ownership);

Result<TemporaryEntry> describe_temporary(const Ownership::Entry& entry);

// Marks the file as this job's, so that a later restart on this node can tell it from another file
// of the same name.
void set_job_writer_mark(const String& path, const JobContext& context);

// Creates the missing directories, symbolic links and FIFOs. The directories stay writable until
// finish_temporary_entries() sets their modes, after the regular files have been restored.
Result<Vector<const TemporaryEntry*>> make_temporary_entries(const SavedFiles& saved,
                                                             const RestoreContext& restore_context);
// Creates the further hard links to the restored regular files.
Status link_temporary_files(const SavedFiles& saved, const RestoreContext& restore_context);
void finish_temporary_entries(std::span<const TemporaryEntry* const> made,
                              const RestoreContext& restore_context);

}  // namespace cr
