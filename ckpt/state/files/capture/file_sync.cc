#include "ckpt/state/files/capture/file_sync.h"

#include "ckpt/base/sort_unique.h"
#include "ckpt/journal/other_writers.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/pages.h"

namespace cr {

using namespace journal;

namespace {

// With more files than this, one syncfs() is cheaper than an fsync() of each.
constexpr size_t kMaxSyncedSingly = 32;

String name_of(int fd) { return read_link(descriptor_path(fd)).value_or({}); }

Error lost_write(int error, Text path) {
  return failure(
      system_failure(-error, "data that the job wrote to ", quote(path), " is lost").message,
      ". No checkpoint is taken while the job has that file open; mend the cause, and ",
      "resume from the last image");
}

// Stores a write error in the newest log, where the job's wrappers find it and report it.
void keep_error_for_job(const Log& log, int fd, int error) {
  if (!log.valid()) return;
  if ((log.header().flags & kHasSuccessor) != 0) {
    const Text directory = log.header().successor;
    const Pages next(map_log(open_in_epoch(directory, kLogName, O_RDWR)));
    return keep_error_for_job(Log(next.range().start, directory), fd, error);
  }
  const FileStatus status = status_of(fd).value_or({});
  FileRecord* file = log.find_file(status);
  if (file == nullptr) file = log.add_file(status, name_of(fd));
  if (file != nullptr) file->write_error = error;
  log.header().flags |= kHasWriteErrors;
}

Status sync_file(int fd, const Log& log) {
  const long synced = sys_retry(SYS_fsync, fd);
  // The file may not support syncing.
  if (synced == 0 || synced == -EINVAL || synced == -EROFS) return {};
  keep_error_for_job(log, fd, static_cast<int>(-synced));
  return lost_write(static_cast<int>(-synced), name_of(fd));
}

bool is_open_for_writing(const CaptureContext& capture, const FileRecord& file) {
  return std::ranges::any_of(capture.to_sync, [&](const Fd& open) {
    const FileStatus status = status_of(open.get()).value_or({});
    return status.st_dev == file.facts.device && status.st_ino == file.facts.inode;
  });
}

// Appends the files and directories that the epoch changed. Returns false if the epoch has a
// rename, which makes the recorded paths unreliable.
bool list_changed_paths(const Epoch& epoch, Vector<String>& paths) {
  for (const NameRecord* name : epoch.all<NameRecord>()) {
    const auto* file = epoch.find<FileRecord>(name->after);
    const bool exists = file != nullptr && !file->has(kGone);
    if (exists && S_ISREG(file->facts.mode)) paths.emplace_back(name->path());
    if (exists || name->facts.before != 0) paths.emplace_back(directory_name(name->path()));
  }
  for (const FileRecord* file : epoch.all<FileRecord>()) {
    if (!file->is_new() && file->has(kWritten) && !file->has(kIgnored | kNameless))
      paths.emplace_back(file->head.text());
  }
  const Vector<const RenameRecord*> renames = epoch.all<RenameRecord>();
  for (const RenameRecord* rename : renames) paths.emplace_back(directory_name(rename->to()));
  return renames.empty();
}

}  // namespace

void add_changed_files(CaptureContext& capture) {
  Vector<String> paths;
  bool singly = true;
  for (const Epoch& epoch : capture.epochs) singly &= list_changed_paths(epoch, paths);
  singly &= paths.size() <= 2 * kMaxSyncedSingly;
  if (!singly) {
    for (String& path : paths) path.resize(directory_name(path).size());
    for (const Epoch& epoch : capture.epochs) paths.push_back(epoch.note(NoteKind::kJobDirectory));
  }
  sort_and_deduplicate(paths);
  Vector<uint64_t> devices;
  for (const String& path : paths) {
    const FileStatus status = status_of(path).value_or({});
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) continue;
    if (!singly && std::ranges::count(devices, status.st_dev) != 0) continue;
    Fd file = open_file(path, O_RDONLY | O_NONBLOCK).value_or({});
    if (!file.valid()) continue;
    devices.push_back(status.st_dev);
    (singly ? capture.to_sync : capture.file_systems_to_sync).push_back(std::move(file));
  }
}

Status sync_remote_files(CaptureContext& capture, const Log& log) {
  if (log.valid() && (log.header().flags & kHasWriteErrors) != 0) {
    for (const FileRecord* file : capture.epochs[0].all<FileRecord>()) {
      if (file->write_error == 0 || !is_open_for_writing(capture, *file)) continue;
      return lost_write(file->write_error, file->is_new() ? "a new file" : file->head.text());
    }
  }
  Status synced;
  std::erase_if(capture.to_sync, [&](const Fd& file) {
    if (is_local_file_system(file_system_of(file.get()))) return false;
    if (Status status = sync_file(file.get(), log); synced.ok()) synced = std::move(status);
    return true;
  });
  return synced;
}

Status sync_files(std::span<const Fd> files, std::span<const Fd> file_systems, const Log& log) {
  for (const Fd& file : files) CR_TRY(sync_file(file.get(), log));
  for (const Fd& file : file_systems) {
    CR_TRY(check(sys_retry(SYS_syncfs, file.get()), "cannot sync the file system of ",
                 quote(name_of(file.get()))));
  }
  return {};
}

}  // namespace cr
