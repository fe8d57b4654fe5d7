#include "ckpt/state/files/common/unlinked_files.h"

#include <sys/mman.h>

#include <algorithm>

#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

// F_SEAL_FUTURE_WRITE and F_SEAL_EXEC, which the oldest supported kernel headers lack.
constexpr int kSealFutureWrite = 0x10;
constexpr int kSealExecute = 0x20;

constexpr size_t kLongestMemfdName = 249;

Vector<String> places_to_try(Text near, const RestoreContext& restore_context) {
  return {String(near), String(directory_name(restore_context.context.image)), "/tmp"};
}

String temporary_path_in(Text directory) {
  return join_path(directory,
                   cat(".ckpt-", own_pid(), "-", Hex{uint64_t(read_clock(CLOCK_REALTIME))}));
}

Result<Fd> make_deleted_file(const String& directory) {
  if (!forced("no-tmpfile")) {
    Result<Fd> file = open_file(directory, O_TMPFILE | O_RDWR, S_IRUSR | S_IWUSR);
    if (file.ok()) return file;
  }
  const String path = temporary_path_in(directory);
  CR_ASSIGN(Fd file, open_file(path, O_CREAT | O_EXCL | O_RDWR, S_IRUSR | S_IWUSR));
  CR_TRY(check(sys(SYS_unlinkat, AT_FDCWD, path.c_str(), 0), "cannot remove ", quote(path)));
  return file;
}

Result<Fd> make_empty_file(const SavedFile& file, const RestoreContext& restore_context) {
  if (file.role == FileRole::kMemory) return make_memory_file(file.path);
  const String path = restore_context.relocate(file.path);
  for (const String& directory : places_to_try(directory_name(path), restore_context)) {
    Result<Fd> made = make_deleted_file(directory);
    if (made.ok()) return made;
  }
  return make_memory_file(base_name(path));
}

}  // namespace

Result<Fd> make_memory_file(Text name) {
  const String shortened(name.substr(0, kLongestMemfdName));
  return checked_fd(sys(SYS_memfd_create, shortened.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING),
                    "cannot make the memory file ", quote(name));
}

Result<Fd> make_unlinked_file(const SavedFile& file, const RestoreContext& restore_context) {
  CR_ASSIGN(Fd made, make_empty_file(file, restore_context));
  CR_TRY(write_saved_bytes(file, made.get(), restore_context.image));
  return made;
}

Result<Fd> make_deleted_directory(Text near, int flags, const RestoreContext& restore_context) {
  long result = 0;
  for (const String& directory : places_to_try(near, restore_context)) {
    const String path = temporary_path_in(directory);
    result = sys(SYS_mkdirat, AT_FDCWD, path.c_str(), S_IRWXU);
    if (result < 0) continue;
    Result<Fd> made = open_file(path, flags);
    sys(SYS_unlinkat, AT_FDCWD, path.c_str(), AT_REMOVEDIR);
    return made;
  }
  return system_failure(result, "cannot make a directory in ", quote(near));
}

Status restore_mode_and_seals(const SavedFile& file, int fd) {
  long result = sys(SYS_fchmod, fd, file.mode & ALLPERMS);
  // No time was saved for a file that was only mapped, and the job has no way to ask for it.
  if (file.fingerprint.inode != 0) {
    timespec modified = to_timespec(file.fingerprint.modified);
    if (modified.tv_nsec < 0) modified = {modified.tv_sec - 1, modified.tv_nsec + kSecond};
    const timespec dates[] = {{.tv_nsec = UTIME_OMIT}, modified};
    result = std::min(result, sys(SYS_utimensat, fd, nullptr, dates, 0));
  }
  // Some file systems support neither modes nor times, and the job can run without them.
  if (result < 0) {
    log_warning(
        system_failure(result, "cannot restore the mode or date of ", quote(file.path)).message);
  }
  if (file.role != FileRole::kMemory) return {};
  // If restore_future_write_seal() has a seal left to add, F_SEAL_SEAL must wait until then too.
  const bool more_to_come = (file.seals & kSealFutureWrite) != 0;
  const int seals = file.seals & ~(more_to_come ? kSealFutureWrite | F_SEAL_SEAL : 0);
  if (seals == 0 || sys(SYS_fcntl, fd, F_ADD_SEALS, seals) == 0) return {};
  // This kernel may not know F_SEAL_EXEC.
  return check(sys(SYS_fcntl, fd, F_ADD_SEALS, seals & ~kSealExecute), "cannot seal ",
               quote(file.path));
}

void restore_future_write_seal(const SavedFile& file, const Process& process) {
  if (file.role != FileRole::kMemory || (file.seals & kSealFutureWrite) == 0) return;
  for (const Descriptor& descriptor : process.descriptors) {
    if (std::ranges::count(file.openings, descriptor.open_file, &FileOpening::id) == 0) continue;
    sys(SYS_fcntl, descriptor.number, F_ADD_SEALS, file.seals & (kSealFutureWrite | F_SEAL_SEAL));
  }
}

}  // namespace cr
