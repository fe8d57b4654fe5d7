// Restores the mappings of carried files: the program, its libraries and other mapped files of
// which the image holds a copy. If the file on disk is still the same, mapping the file is quicker
// than unpacking the copy, shares its pages with other processes, and keeps its name in /proc for
// debuggers.
#pragma once

#include "ckpt/state/kind/restore_context.h"
#include "restart/memory/staging_area.h"

namespace cr {

// Whether the mapping is an unmodified part of a carried file, so that the file on disk may serve.
bool may_be_on_disk(const Mapping& mapping);

// Whether an earlier comparison has found the mapping's file on disk equal to the image's copy.
bool is_known_unchanged(const RestoreContext& restore_context, const Mapping& mapping);

// Compares one process's carried files with the files on disk, and maps the files that are equal.
class CarriedFiles {
 public:
  CarriedFiles(const RestoreContext& restore_context, const Process& process)
      : restore_context_(restore_context), process_(process) {}

  bool is_unchanged(const Mapping& mapping);
  // After is_unchanged(), maps the file on disk at `address`. After a failure, the caller must map
  // over whatever is left there.
  bool map_file(const Mapping& mapping, uint64_t address);
  // Verifies the checksums of the image's copies of the files that this object found unchanged,
  // since those copies are never unpacked. Returns the files.
  Result<Vector<UnchangedFile>> verify_copies();
  void warn_if_libc_differs() const;

  // For a data mapping that differed from its file and was therefore unpacked at `address` as
  // anonymous memory. Replaces that memory with a private mapping of the file, if the file exists,
  // and copies in the pages that differ. The other pages then show later changes to the file, as
  // they did before the checkpoint. Returns false, and leaves the memory anonymous, for a program
  // or a library, a shared mapping, or a file that was deleted or is now too short.
  bool remap_onto_file(const Mapping& mapping, uint64_t address, StagingArea& area);

 private:
  void open(const String& name);
  bool covers(const Mapping& mapping) const;
  bool is_code(const Mapping& mapping) const;

  const RestoreContext& restore_context_;
  const Process& process_;
  Vector<UnchangedFile> compared_;
  String other_libc_;
  String name_;
  Fd file_;
  FileStatus status_{};
};

// For a single process that resumes in place. Runs in the keeper while the restorer starts.
// Compares the process's carried files with those on disk, and sends the result for
// receive_file_comparison().
void send_file_comparison(const RestoreContext& restore_context, const Process& process,
                          const Channel& restorer);

// If the keeper has been comparing the files in parallel, waits for its result, so that this
// process does not compare and verify the same files again.
void receive_file_comparison(RestoreContext& restore_context);

// Runs in the keeper of a tree. Compares the carried files that several processes have in common,
// so that they need not each do it.
Status compare_common_files(RestoreContext& restore_context);

// Returns the path of the process's program if the file there is unchanged, or else an empty
// string.
String find_unchanged_program(const RestoreContext& restore_context, const Process& process);

}  // namespace cr
