// Makes stat() and related calls keep reporting an open file's old inode number. After a restart
// the file may have another inode, because it was copied or was restored from the image. SQLite
// compares the number with the one that it first saw, and refuses to write if they differ.
#pragma once

#include <cstdint>
#include <span>

namespace cr {

// At a checkpoint: notes the inode numbers of the files that are open for reading and writing, for
// at most 1024 descriptors. `fd` is the job's descriptor `number`, or a copy of it.
void note_open_inode(int number, int fd);
void forget_open_inodes();
// At a restart, while the other threads are still stopped: creates an alias for each noted file
// whose inode number has changed.
void alias_changed_inodes();

// Returns the inode number to report to the job for a file with this real number.
uint64_t reported_inode(uint64_t device, uint64_t inode);

}  // namespace cr
