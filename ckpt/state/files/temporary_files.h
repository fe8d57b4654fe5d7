// What the job has created in $TMPDIR, /tmp and /dev/shm stays behind on its node, so it travels
// in the image. The journal tells which files there are the job's.
#pragma once

#include "ckpt/journal/epoch.h"
#include "ckpt/state/files/ownership.h"
#include "ckpt/state/files/saved_file.h"

namespace cr {

// Beyond this total, further temporary files stay behind unless --own names them.
uint64_t most_temporary_bytes();

class TemporaryDirectories {
 public:
  // `own` are those that the job has set as $TMPDIR for its programs.
  TemporaryDirectories(const JobContext& context, std::span<const String> own);

  bool hold(Text path) const;

 private:
  Vector<String> roots_;
  String working_directory_;  // Set if it lies in a root together with the image.
};

// Those that exist now, in order of path.
Vector<Ownership::Entry> list_temporary_files(const journal::Epoch& epoch,
                                              const TemporaryDirectories& directories,
                                              const Ownership& ownership);

Result<TemporaryEntry> describe_temporary(const Ownership::Entry& entry);

// Lets a later restart on this node tell the job's file from another of the same name.
void mark_as_jobs(const String& path, const JobContext& context);

// Makes the missing directories, symbolic links and FIFOs. The directories are open to their owner
// until finish_temporary_entries() gives them their modes, which follows the regular files.
Result<Vector<const TemporaryEntry*>> make_temporary_entries(const SavedFiles& saved,
                                                             const Restoration& restoration);
// Gives the regular files, once they are there, their further names.
Status link_temporary_files(const SavedFiles& saved, const Restoration& restoration);
void finish_temporary_entries(std::span<const TemporaryEntry* const> made,
                              const Restoration& restoration);

}  // namespace cr
