// Keeps the data that the job is about to destroy: overwritten bytes go to the epoch's data file,
// and a deleted file gets a hard link. Nothing here needs an allocator, but these functions use
// some 20 KiB of stack. They must run with a descriptor table of their own, because closing a
// descriptor of one of the job's files would drop the job's POSIX locks on that file.
#pragma once

#include "ckpt/journal/log.h"

namespace cr::journal {

// The unit in which old bytes are copied and checked.
inline constexpr uint64_t kChunkSize = 64 * kKiB;

// A BlocksRecord's checksum is the sum of this function over the record's chunks. A chunk of zeros
// adds nothing, and is a hole in the data file. `offset` is the chunk's place in the job's file.
uint64_t checksum_of_chunk(ByteView chunk, uint64_t offset);

// Whether a change to the bytes in `changed` would destroy old bytes that are not kept yet.
bool lacks_old_bytes(const FileRecord& file, Range changed);

// Copies the old bytes in `changed` from the file at `path`, and syncs the copy. If that fails, or
// would take more than half of the free space, sets kDataLost in the record. The caller must then
// sync the log.
void keep_old_bytes(const Log& log, FileRecord& file, Range changed, const char* path);

// Keeps the regular file at `path` with a hard link or, if that fails, with a copy of all its
// bytes.
void keep_whole_file(const Log& log, FileRecord& file, const char* path);
// Removes the link that keep_whole_file() has made, when the job's call to delete the file has
// failed.
void drop_link(const Log& log, FileRecord& file);

// The name of the link for the FileRecord at offset `file`. The link is in the epoch's directory,
// or in one of its link directories on other mounts.
StackText<16> link_name(Offset file);

// Deletes the old data of this epoch and the earlier ones, if some of it is on `device`. Returns
// whether that has freed any space.
bool release_old_data(const Log& log, uint64_t device);

}  // namespace cr::journal
