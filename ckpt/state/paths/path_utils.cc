#include "ckpt/state/paths/path_utils.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <algorithm>
#include <climits>

#include "ckpt/sys/clock.h"

namespace cr {

bool is_within(Text path, Text directory) {
  return path.starts_with(directory) &&
         (path.size() == directory.size() || directory == "/" || path[directory.size()] == '/');
}

String join_path(Text directory, Text name) {
  if (name.starts_with('/')) return String(name);
  return cat(directory, directory.ends_with('/') ? "" : "/", name);
}

String real_path(Text path) {
  for (Text head = path; head.size() > 1 && head.starts_with('/');
       head = head.substr(0, head.rfind('/'))) {
    const Result<Fd> found = open_file(String(head), O_PATH);
    if (!found.ok()) continue;
    const String real = read_link(descriptor_path(found->get())).value_or(String(head));
    return head.size() == path.size() ? real : join_path(real, path.substr(head.size() + 1));
  }
  return String(path);
}

Status check_saved_path(Text path) {
  if (path.starts_with('/') && path.size() < PATH_MAX && path.find('\0') == Text::npos) return {};
  return failure("the image is damaged: ", quote(path.substr(0, 100)), " is not a path");
}

bool leads_to(const String& path, const FileStatus& file) {
  const Result<FileStatus> found = status_of(path, AT_SYMLINK_NOFOLLOW);
  return found.ok() && same_inode(*found, file);
}

Text without_deleted_mark(Text link) {
  constexpr Text kMark = " (deleted)";
  if (link.ends_with(kMark)) link.remove_suffix(kMark.size());
  return link;
}

String descriptor_path(int fd) { return cat("/proc/thread-self/fd/", fd); }

Result<Fd> duplicate(int fd) {
  return checked_fd(sys(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0), "cannot duplicate descriptor ", fd);
}

uint64_t file_system_of(int fd) {
  struct statfs status {};
  return sys(SYS_fstatfs, fd, &status) < 0 ? 0 : static_cast<uint64_t>(status.f_type);
}

bool is_pseudo_file_system(uint64_t file_system) {
  constexpr uint64_t kViews[] = {PROC_SUPER_MAGIC,    SYSFS_MAGIC,   CGROUP_SUPER_MAGIC,
                                 CGROUP2_SUPER_MAGIC, DEBUGFS_MAGIC, TRACEFS_MAGIC,
                                 SECURITYFS_MAGIC,    SELINUX_MAGIC};
  return std::ranges::count(kViews, file_system) != 0;
}

int opening_flags(int saved_flags) { return saved_flags & (O_ACCMODE | O_PATH | O_SYNC | O_DSYNC); }

Result<Fd> open_despite_mode(const String& path, int flags) {
  Result<Fd> file = open_file(path, flags);
  if (file.ok() || file.error().code != EACCES) return file;
  const Result<FileStatus> status = status_of(path);
  if (!status.ok()) return file;
  const unsigned mode = status->st_mode & ALLPERMS;
  if (sys(SYS_fchmodat, AT_FDCWD, path.c_str(), mode | S_IRUSR | S_IWUSR) < 0) return file;
  Result<Fd> second = open_file(path, flags);
  sys(SYS_fchmodat, AT_FDCWD, path.c_str(), mode);
  return second;
}

void set_modified(const String& path, int64_t time) {
  const timespec dates[2] = {{0, UTIME_OMIT}, to_timespec(time)};
  sys(SYS_utimensat, AT_FDCWD, path.c_str(), dates, AT_SYMLINK_NOFOLLOW);
}

Status make_directories(Text path) {
  for (size_t end = 0; end < path.size();) {
    end = std::min(path.find('/', end + 1), path.size());
    const String directory(path.substr(0, end));
    if (status_of(directory).ok()) continue;
    const long made = sys(SYS_mkdirat, AT_FDCWD, directory.c_str(), ACCESSPERMS);
    if (made != -EEXIST) CR_TRY(check(made, "cannot create the directory ", quote(directory)));
  }
  return {};
}

String nearest_existing(Text path) {
  while (path.size() > 1 && !status_of(String(path)).ok()) path = directory_name(path);
  return String(path);
}

}  // namespace cr
