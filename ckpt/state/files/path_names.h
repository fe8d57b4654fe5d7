// Paths, and opening what they or descriptors lead to.
#pragma once

#include "ckpt/sys/file.h"

namespace cr {

// Whether `path` is `directory` or below it.
bool is_within(Text path, Text directory);
// `name` may be absolute.
String join_path(Text directory, Text name);
// Resolves symbolic links and ".." in as much of an absolute path as exists.
String real_path(Text path);
// Refuses a path from an image that no capture would have written.
Status check_saved_path(Text path);

inline bool same_inode(const FileStatus& a, const FileStatus& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}
bool leads_to(const String& path, const FileStatus& file);
// For a link under /proc that no longer leads to its file.
Text without_deleted_mark(Text link);

// Opens the same file again, even one without a name.
String descriptor_path(int fd);
Result<Fd> duplicate(int fd);
// The magic number from statfs(), or 0.
uint64_t file_system_of(int fd);
// Whether the kernel makes up the files of that file system, as under /proc and /sys.
bool is_kernel_view(uint64_t file_system);

// The part of a description's flags that only open() can set.
int opening_flags(int saved_flags);
// A program may create a file with a mode that forbids the access that it has. If the file is the
// caller's, this lifts the mode for as long as open() takes.
Result<Fd> open_despite_mode(const String& path, int flags);
Status make_directories(Text path);
// Sets the modification time. A symbolic link is not followed.
void set_modified(const String& path, int64_t time);

}  // namespace cr
