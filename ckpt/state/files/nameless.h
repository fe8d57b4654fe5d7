// Makes files and directories that have no name.
#pragma once

#include "ckpt/state/files/saved_file.h"

namespace cr {

Result<Fd> make_memory_file(Text name);
// With its saved bytes. A deleted file goes to the file system that it was on, if that can be done.
Result<Fd> make_nameless_file(const SavedFile& file, const Restoration& restoration);
Result<Fd> make_deleted_directory(Text near, int flags, const Restoration& restoration);

// Once the job's descriptions are open. Also gives the file its date.
Status restore_mode_and_seals(const SavedFile& file, int fd);
// Once the process has mapped the file: a seal against future writers would have prevented that.
void restore_last_seals(const SavedFile& file, const Process& process);

}  // namespace cr
