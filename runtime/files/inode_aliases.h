// A file that the job has open may come back on another inode, as a copy or from the image. SQLite
// compares the number with the one that it first saw, and refuses to write if they differ. So the
// stat() family goes on reporting the old number.
#pragma once

#include <cstdint>
#include <span>

namespace cr {

// At a checkpoint. Notes the files that are open for reading and writing.
void note_open_inodes(std::span<const int> descriptors);
// At a restart, while the other threads are still stopped.
void alias_changed_inodes();

// The number to report for a file.
uint64_t reported_inode(uint64_t device, uint64_t inode);

}  // namespace cr
