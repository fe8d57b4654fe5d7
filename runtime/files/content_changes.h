// Records a change to a file's bytes, mode or modification time in the journal, before the call
// that makes the change.
#pragma once

#include "runtime/files/real_paths.h"

namespace cr {

// The range from `offset` to the end of the file, however long the file is.
constexpr Range bytes_from(uint64_t offset) { return {offset, UINT64_MAX}; }

// Finds or creates the record of an existing file. Returns null if changes to the file are never
// undone. If it creates the record, the scope's first buffer holds the file's path afterwards.
journal::FileRecord* record_file(const JournalScope& scope, PathArgument file,
                                 const FileStatus& status);

// Whether the file's size or modification time shows that a process outside the job has changed it
// since the job last did.
bool has_other_writer(const JournalScope& scope, const journal::FileRecord& record,
                      PathArgument file, const FileStatus& status);

// Checks whether a process outside the job has changed the file, saves the old bytes in `changed`,
// and syncs the log if the file is older than the epoch. Adds `flags` to the record. Call
// end_call() after making the change.
void begin_content_change(const JournalScope& scope, journal::FileRecord& record, PathArgument file,
                          const FileStatus& status, uint32_t flags, Range changed);
void end_call(journal::FileRecord& record, uint32_t tag);

// These two record a change, make `call` and return its result. On failure, `call` must return a
// negative number and set errno.
long change_by_path(PathArgument file, uint32_t flags, Range changed, FunctionRef<long()> call);
// `flag` is kModeSet or kMtimeSet.
long change_attribute(PathArgument file, journal::FileFlag flag, FunctionRef<long()> call);

// Makes `call`, which closes `fd`. If a checkpoint has consumed the error of a failed write to the
// file, this fails with that error, as close() would have.
long record_close(int fd, FunctionRef<long()> call);

}  // namespace cr
