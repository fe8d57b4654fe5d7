#include "ckpt/journal/other_writers.h"

#include <linux/magic.h>

#include "ckpt/sys/forced.h"

namespace cr::journal {
namespace {

constexpr const char* kMarkName = "user.ckpt.writer";
// A call that was in progress when the job died may have set the modification time this much later.
constexpr int64_t kOpenCallMargin = 10 * kSecond;

struct StoredMark {
  WriterMark mark;
  uint64_t inode = 0;
};

}  // namespace

bool is_local_file_system(uint64_t type) {
  constexpr uint64_t kXfs = 0x58465342;
  constexpr uint64_t kZfs = 0x2fc12fc1;
  constexpr uint64_t kLocal[] = {
      EXT4_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,     kXfs, kZfs,
      TMPFS_MAGIC,      RAMFS_MAGIC,       OVERLAYFS_SUPER_MAGIC};
  return std::ranges::count(kLocal, type) != 0 && !forced("remote-files");
}

bool shows_other_writer(const FileRecord& file, const FileStatus& found, DetectionLimits limits) {
  if (file.has(kHasOtherWriter)) return true;
  // Nobody else can open a nameless file, and the job may still have it mapped.
  if (file.has(kWritableWithoutCalls | kUndoing | kNameless) || S_ISDIR(found.st_mode))
    return false;
  const uint64_t size = found.st_size;
  if (S_ISREG(found.st_mode) && !file.has(kWrittenInPlace)) {
    if (size < file.facts.size) return true;
    if (size > file.largest_size.value() && limits.is_record_current) return true;
  }
  const int64_t modified = to_nanoseconds(found.st_mtim);
  if (modified == file.facts.modified || modified == file.explicit_mtime) return false;
  const bool has_open_call = (file.activity.value() & kMaxCalls) != 0;
  // An earlier time comes from a process outside the job, such as `cp -p`, unless the job died
  // while it was setting the time itself.
  if (modified < limits.earliest_mtime && !(has_open_call && file.has(kMtimeSet))) return true;
  return modified > last_change(file) + limits.mtime_margin + (has_open_call ? kOpenCallMargin : 0);
}

WriterMark read_writer_mark(int fd, const char* path, uint64_t inode) {
  StoredMark stored;
  const long size = path != nullptr ? sys(SYS_getxattr, path, kMarkName, &stored, sizeof stored)
                                    : sys(SYS_fgetxattr, fd, kMarkName, &stored, sizeof stored);
  return size == sizeof stored && stored.inode == inode ? stored.mark : WriterMark();
}

bool supports_writer_mark(const char* path) {
  return !forced("no-xattr") && sys(SYS_getxattr, path, kMarkName, nullptr, 0) != -EOPNOTSUPP;
}

bool set_writer_mark(int fd, const char* path, uint64_t inode, WriterMark mark) {
  const StoredMark stored{mark, inode};
  if (forced("no-xattr")) return false;
  return (path != nullptr ? sys(SYS_setxattr, path, kMarkName, &stored, sizeof stored, 0)
                          : sys(SYS_fsetxattr, fd, kMarkName, &stored, sizeof stored, 0)) == 0;
}

}  // namespace cr::journal
