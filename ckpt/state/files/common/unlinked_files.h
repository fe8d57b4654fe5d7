// Recreates files and directories that have no path: memfds, and deleted files and directories.
#pragma once

#include "ckpt/state/files/common/saved_file.h"

namespace cr {

Result<Fd> make_memory_file(Text name);
// Creates the file with its saved data. A deleted file is created on its original file system if
// possible.
Result<Fd> make_unlinked_file(const SavedFile& file, const RestoreContext& restore_context);
// Creates a directory, opens it with `flags` and removes it. The directory is made in `near` if
// possible, and otherwise beside the image or in /tmp.
Result<Fd> make_deleted_directory(Text near, int flags, const RestoreContext& restore_context);

// Restores the file's mode, modification time and seals. Call it after the job's open file
// descriptions of the file exist. A mode or time that cannot be set causes only a warning.
Status restore_mode_and_seals(const SavedFile& file, int fd);
// Adds F_SEAL_FUTURE_WRITE. Call it after the process has mapped the file, because this seal
// forbids new writable mappings.
void restore_future_write_seal(const SavedFile& file, const Process& process);

}  // namespace cr
