// Records a change to a file's bytes, mode or date before the call that makes it.
#pragma once

#include "runtime/files/real_paths.h"

namespace cr {

// The bytes from `offset` on, to any end.
constexpr Range bytes_from(uint64_t offset) { return {offset, UINT64_MAX}; }

// The record of a file that exists, made if need be. Null if its changes are never taken back. The
// step's first buffer holds the path afterwards only if the record was made.
journal::FileRecord* record_file(const JournalStep& step, PathArgument file,
                                 const FileStatus& status);

// Whether the file's size or date shows that someone else has changed it since the job did.
bool has_other_writer(const JournalStep& step, const journal::FileRecord& record, PathArgument file,
                      const FileStatus& status);

// Looks for other writers, keeps the old bytes in `changed`, and syncs the log if the file is older
// than the epoch. `flags` are added to the record. The caller ends the call with end_call().
void begin_content_change(const JournalStep& step, journal::FileRecord& record, PathArgument file,
                          const FileStatus& status, uint32_t flags, Range changed);
void end_call(journal::FileRecord& record, uint32_t tag);

// These make `call`, which returns a negative number and sets errno if it fails.
long change_by_path(PathArgument file, uint32_t flags, Range changed, FunctionRef<long()> call);
// `flag` is kModeSet or kDateSet.
long change_attribute(PathArgument file, journal::FileFlag flag, FunctionRef<long()> call);

// For close(). The errno of a failed write to the file that a checkpoint has learnt of, or 0.
int find_write_error(int fd);

}  // namespace cr
