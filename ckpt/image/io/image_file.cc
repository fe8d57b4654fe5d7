#include "ckpt/image/io/image_file.h"

#include <sys/file.h>
#include <sys/resource.h>
#include <sys/statfs.h>

#include <climits>

#include "ckpt/image/format/index.h"
#include "ckpt/image/io/kept_images.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/log.h"

namespace cr::storage {
namespace {

constexpr unsigned kPrivateMode = 0600;
constexpr int kMaxLinks = 40;
// A killed saver keeps its lock until its last write has returned.
constexpr int64_t kLockTimeout = 10 * kSecond;

bool is_at(int fd, const String& path) { return names_open_file(path, fd, AT_SYMLINK_NOFOLLOW); }

bool is_ours(const FileStatus& status) { return status.st_uid == sys(SYS_geteuid); }

// Applies the kernel's rule for fs.protected_symlinks, which find_target() would otherwise bypass
// by following links itself.
bool may_follow(const FileStatus& link, Text path) {
  const auto directory = status_of(String(directory_name(path)));
  constexpr unsigned kOpenToAll = S_ISVTX | S_IWOTH;
  return is_ours(link) || (directory.ok() && ((directory->st_mode & kOpenToAll) != kOpenToAll ||
                                              directory->st_uid == link.st_uid));
}

// Follows symbolic links to the file that the save is to replace. Renaming onto a link would
// replace the link, and so move the image off the disk that the link points to.
Result<String> find_target(String path) {
  for (int links = 0; links < kMaxLinks; links++) {
    const auto status = status_of(path, AT_SYMLINK_NOFOLLOW);
    if (!status.ok() && status.error().code == ENOENT && !path.empty()) return path;
    if (!status.ok()) return system_failure(-status.error().code, "cannot save to ", quote(path));
    if (S_ISREG(status->st_mode)) return path;
    if (!S_ISLNK(status->st_mode)) {
      return failure("cannot save to ", quote(path), ": it is ",
                     S_ISDIR(status->st_mode) ? "a directory" : "not a regular file",
                     "; name a file for the image");
    }
    if (!may_follow(*status, path)) {
      return failure("cannot save to ", quote(path),
                     ": it is another user's link in a shared directory; use another name");
    }
    CR_ASSIGN(const String target, read_link(path));
    path = target.starts_with('/') ? target : cat(directory_name(path), "/", target);
  }
  return system_failure(-ELOOP, "cannot save to ", quote(path));
}

// Tries to take the lock. Some cluster file systems have no locks, and a save there goes on without
// the lock.
bool is_locked_by_another(int fd) {
  return sys_retry(SYS_flock, fd, LOCK_EX | LOCK_NB) == -EWOULDBLOCK;
}

// Removes any file that has the temporary name, unless a running save has locked it.
Status remove_leftover(const String& path) {
  const auto status = status_of(path, AT_SYMLINK_NOFOLLOW);
  if (!status.ok()) return {};
  Fd held;
  if (S_ISREG(status->st_mode)) {
    held = open_file(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK).value_or({});
    if (held.valid() && (is_locked_by_another(held.get()) || !is_at(held.get(), path))) {
      sleep_for(10 * kMillisecond);
      return {};
    }
  }
  const long result = sys(SYS_unlinkat, AT_FDCWD, path.c_str(), 0);
  return check(result == -ENOENT ? 0 : result, "cannot remove the leftover ", quote(path));
}

// Creates the temporary file and locks it. Only the process that has the lock may remove or rename
// that file.
Result<Fd> create_locked(const String& path, Text image) {
  for (const int64_t deadline = monotonic_now() + kLockTimeout; monotonic_now() < deadline;) {
    Result<Fd> file = open_file(path, O_RDWR | O_CREAT | O_EXCL, kPrivateMode);
    if (file.ok()) {
      if (!is_locked_by_another(file->get()) && is_at(file->get(), path)) return file;
    } else if (file.error().code == EEXIST) {
      CR_TRY(remove_leftover(path));
    } else {
      return system_failure(-file.error().code, "cannot create a file beside the image ",
                            quote(image));
    }
  }
  return failure("another process is saving to ", quote(image), "; give each job its own image");
}

// The rename has committed the save, so a failure here cannot fail it. At worst a crash of the host
// brings the previous image back.
void sync_directory_of(const String& path, int file) {
  const auto directory = open_file(String(directory_name(path)), O_RDONLY | O_DIRECTORY);
  // A directory without read permission cannot be opened, so sync the whole file system instead.
  long result =
      directory.ok() ? sys_retry(SYS_fsync, directory->get()) : sys_retry(SYS_syncfs, file);
  if (forced("no-directory-sync")) result = -EIO;
  if (result == 0 || result == -EINVAL) return;
  log_warning(system_failure(result, "cannot sync the directory of ", quote(path)).message,
              ". The image is saved, but a crash of this host may bring back the previous one");
}

// The header records the file's modification time, which tells a later save whether anything else
// has written to the file. If the time cannot be set, the next save is a full one.
void set_mtime(int fd, int64_t time) {
  const timespec times[] = {{0, UTIME_OMIT}, to_timespec(time)};
  sys(SYS_utimensat, fd, nullptr, times, 0);
}

bool has_mtime(const FileStatus& status, int64_t time) {
  const timespec expected = to_timespec(time);
  const bool keeps_only_seconds = status.st_mtim.tv_nsec == 0;
  return status.st_mtim.tv_sec == expected.tv_sec &&
         (keeps_only_seconds || status.st_mtim.tv_nsec == expected.tv_nsec);
}

}  // namespace

uint64_t free_disk_space(int fd) {
  struct statfs disk {};
  if (sys(SYS_fstatfs, fd, &disk) < 0 || disk.f_blocks == 0) return UINT64_MAX;
  return disk.f_bavail * disk.f_bsize;
}

String temporary_name(Text path) {
  constexpr Text kSuffix = ".partial";
  const Text name = base_name(path);
  if (name.size() + kSuffix.size() <= NAME_MAX) return cat(path, kSuffix);
  path.remove_suffix(name.size() / 2);
  return cat(path, Hex{checksum_of(simd_ops_for_this_cpu(), bytes_of(name))}, kSuffix);
}

void remove_unfinished_save(const String& path) {
  if (const auto target = find_target(path); target.ok())
    ignore(remove_leftover(temporary_name(*target)));
}

Result<ImageFile> ImageFile::open(const String& path) {
  ImageFile file;
  CR_ASSIGN(file.path_, find_target(path));
  file.temporary_path_ = temporary_name(file.path_);
  CR_ASSIGN(file.temporary_, create_locked(file.temporary_path_, file.path_));
  // The umask may have removed the owner's bits.
  sys(SYS_fchmod, file.temporary_.get(), kPrivateMode);
  return file;
}

ImageFile::~ImageFile() {
  if (previous_.valid() && has_tail_ && previous_has_its_header()) {
    sys_retry(SYS_ftruncate, previous_.get(), end_of_image(previous_header_));
    if (trusted_) set_mtime(previous_.get(), previous_header_.file_mtime);
  }
  release_temporary();
}

void ImageFile::release_temporary() {
  if (temporary_.valid() && is_at(temporary_.get(), temporary_path_)) {
    sys(SYS_unlinkat, AT_FDCWD, temporary_path_.c_str(), 0);
  }
  temporary_.close();
}

Vector<int> ImageFile::descriptors() const {
  Vector<int> held{temporary_.get(), previous_.get()};
  std::erase(held, -1);
  return held;
}

std::optional<Header> ImageFile::open_previous(const SimdOps& simd) {
  Fd file = open_file(path_, O_RDWR | O_NOFOLLOW | O_NONBLOCK).value_or({});
  if (!file.valid()) return std::nullopt;
  const auto status = status_of(file.get());
  const auto header = read_header(file.get(), path_, simd);
  // A second link means that the user wants to keep this generation, so it must not be changed.
  if (!status.ok() || !header.ok() || status->st_mode != (S_IFREG | kPrivateMode) ||
      !is_ours(*status) || status->st_nlink != 1 || !has_mtime(*status, header->file_mtime) ||
      static_cast<uint64_t>(status->st_size) != end_of_image(*header)) {
    return std::nullopt;
  }
  previous_ = std::move(file);
  previous_header_ = *header;
  return *header;
}

bool ImageFile::previous_is_in_place() const {
  const auto status = status_of(previous_.get());
  return status.ok() && status->st_nlink == 1 && is_at(previous_.get(), path_);
}

void ImageFile::append_to_previous() {
  appending_ = has_tail_ = true;
  end_ = end_of_image(previous_header_);
}

Status ImageFile::switch_to_temporary() {
  appending_ = false;
  end_ = sizeof(Header);
  return check(sys_retry(SYS_ftruncate, fd(), 0), "cannot empty ", quote(temporary_path_));
}

// Detects that the image was overwritten during the save. `cp` onto the image keeps its inode.
bool ImageFile::previous_has_its_header() const {
  Header found;
  const long got = sys_retry(SYS_pread64, previous_.get(), &found, sizeof found, 0);
  return got == sizeof found && found.checksum == previous_header_.checksum;
}

Status ImageFile::prepare(Header& header, const SimdOps& simd) {
  header.generation = appending_ ? previous_header_.generation + 1 : 1;
  header.file_mtime = read_clock(CLOCK_REALTIME);
  header.checksum = checksum_of(simd, header);
  // When appending, writing the header is the commit itself.
  return appending_ ? sync_data() : write_header(header);
}

Status ImageFile::commit(const Header& header, uint32_t keep, const String& new_path) {
  if (!new_path.empty() && !appending_) path_ = new_path;
  CR_TRY(appending_ ? commit_in_place(header) : commit_by_renaming(keep));
  release_temporary();
  return {};
}

Status ImageFile::write_header(const Header& header) const {
  CR_TRY(write_at(fd(), stored_form(&header, 1), 0, path_));
  if (trusted_ || !appending_) set_mtime(fd(), header.file_mtime);
  return sync_data();
}

Status ImageFile::sync_data() const {
  CR_TRY(check(sys_retry(SYS_fsync, fd()), "cannot write the image ", quote(path_)));
  // Some file systems report errors only on closing. Closing a duplicate keeps the lock.
  Fd duplicate(sys(SYS_fcntl, fd(), F_DUPFD_CLOEXEC, 0));
  return check(duplicate.close(), "cannot write the image ", quote(path_));
}

Status ImageFile::commit_by_renaming(uint32_t keep) {
  // Holding the old image open delays the freeing of its blocks, which takes time, until the caller
  // has reported the save.
  if (!previous_.valid()) previous_ = open_file(path_, O_PATH | O_NOFOLLOW).value_or({});
  if (!is_at(fd(), temporary_path_)) {
    return failure(quote(temporary_path_), " was removed during the save; save again");
  }
  if (const Status kept = keep_as_older_image(path_, keep); !kept.ok())
    log_warning("the previous checkpoint is not kept: ", kept.error().message);
  CR_TRY(check(sys(SYS_renameat, AT_FDCWD, temporary_path_.c_str(), AT_FDCWD, path_.c_str()),
               "cannot replace the image ", quote(path_)));
  sync_directory_of(path_, fd());
  return {};
}

Status ImageFile::commit_in_place(const Header& header) {
  if (!previous_has_its_header()) {
    return failure("the image ", quote(path_), " was overwritten during the save; save again");
  }
  // From here on the disk may hold either header, so the destructor must not cut off the appended
  // bytes.
  has_tail_ = false;
  Status written = write_header(header);
  if (!written.ok()) has_tail_ = write_header(previous_header_).ok();
  return written;
}

}  // namespace cr::storage
