// Keeps the data that the job is about to destroy: overwritten bytes in the epoch's data file, and
// a deleted file behind a link. Nothing here needs an allocator, but these functions use some
// 20 KiB of stack and close descriptors of the job's files, so they need a table of their own.
#pragma once

#include "ckpt/journal/log.h"

namespace cr::journal {

// The unit in which old bytes are copied and checked.
inline constexpr uint64_t kChunkSize = 64 * kKiB;

// A BlocksRecord's checksum is the sum of this over its chunks. A chunk of zeros adds nothing, and
// is a hole in the data file. `offset` is the chunk's place in the job's file.
uint64_t checksum_of_chunk(ByteView chunk, uint64_t offset);

// Whether a change to these bytes would destroy old ones that are not kept yet.
bool lacks_old_bytes(const FileRecord& file, Range changed);

// Copies them from the file at `path`, and syncs the copy. If that fails, or would take more than
// half of the free space, the record gets kDataLost. The caller then syncs the log.
void keep_old_bytes(const Log& log, FileRecord& file, Range changed, const char* path);

// Links the regular file at `path`, or failing that copies all of it.
void keep_whole_file(const Log& log, FileRecord& file, const char* path);
// Removes that link, since the call that was to remove the name has failed.
void drop_link(const Log& log, FileRecord& file);

// The epoch's directory, or one in which it keeps links on another mount, joined with this.
StackText<16> link_name(Offset file);

// Deletes the old data of this epoch and the earlier ones, if some of it is on `device`. Returns
// whether that has freed any space.
bool release_old_data(const Log& log, uint64_t device);

}  // namespace cr::journal
