// Functions for paths, and for opening the files that paths and descriptors refer to.
#pragma once

#include "ckpt/sys/file.h"

namespace cr {

// Whether `path` is `directory` or below it.
bool is_within(Text path, Text directory);
// Returns `name` unchanged if it is absolute.
String join_path(Text directory, Text name);
// Resolves symbolic links and ".." in as much of an absolute path as exists.
String real_path(Text path);
// Validates a path that was read from an image: it must be absolute, short enough and free of
// nulls.
Status check_saved_path(Text path);

inline bool same_inode(const FileStatus& a, const FileStatus& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}
// Whether `path` names the same inode as `file`. Does not follow a final symbolic link.
bool leads_to(const String& path, const FileStatus& file);
// Removes the " (deleted)" that /proc appends to the path of an unlinked file.
Text without_deleted_mark(Text link);

// Returns a path under /proc that opens the descriptor's file again, even if the file is unlinked.
String descriptor_path(int fd);
Result<Fd> duplicate(int fd);
// Returns the file system's magic number from fstatfs(), or 0.
uint64_t file_system_of(int fd);
// Whether the kernel generates the file system's files, as it does for /proc and /sys.
bool is_pseudo_file_system(uint64_t file_system);

// Returns the flags of an open file description that only open() can set.
int opening_flags(int saved_flags);
// Opens a file even if its mode forbids the access, as when a program has created it read-only and
// kept writing. If the caller owns the file, the mode is widened for the duration of the open().
Result<Fd> open_despite_mode(const String& path, int flags);
Status make_directories(Text path);
// Sets the modification time. Does not follow a symbolic link.
void set_modified(const String& path, int64_t time);

// Returns the absolute path if it exists, and otherwise the nearest directory above it that does.
String nearest_existing(Text path);

}  // namespace cr
