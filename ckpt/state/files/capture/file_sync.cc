#include "ckpt/state/files/capture/file_sync.h"

#include "ckpt/base/sort_unique.h"
#include "ckpt/journal/other_writers.h"
#include "ckpt/state/files/common/lost_writes.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/pages.h"

namespace cr {

using namespace journal;

namespace {

String name_of(int fd) { return read_link(descriptor_path(fd)).value_or({}); }

Error lost_write(int error, Text path) {
  return {
      .message = cat(
          system_failure(-error, "data that the job wrote to ", quote(path), " is lost").message,
          ". No checkpoint is taken while the job has that file open; resume from the last image "
          "once the file can be written"),
      .code = kWriteLost};
}

// Stores a write error in the newest log, where the job's wrappers find it and report it.
void keep_error_for_job(const Log& log, int fd, int error) {
  const FileStatus status = status_of(fd).value_or({});
  if (!log.valid()) return note_lost_write({status.st_dev, status.st_ino, error});
  if ((log.header().flags & kHasSuccessor) != 0) {
    const Text directory = log.header().successor;
    const Pages next(map_log(open_in_epoch(directory, kLogName, O_RDWR)));
    return keep_error_for_job(Log(next.range().start, directory), fd, error);
  }
  FileRecord* file = log.find_file(status);
  if (file == nullptr) file = log.add_file(status, name_of(fd));
  if (file != nullptr) file->write_error = error;
  log.header().flags |= kHasWriteErrors;
}

Status sync_file(int fd, const Log& log) {
  const long synced = sys_retry(SYS_fsync, fd);
  // EINVAL means that the file does not support syncing.
  if (synced == 0 || synced == -EINVAL) return {};
  keep_error_for_job(log, fd, static_cast<int>(-synced));
  return lost_write(static_cast<int>(-synced), name_of(fd));
}

// Fails if the job still has the file open that a write has failed on.
Status check_is_closed(const CaptureContext& capture, const LostWrite& write) {
  if (write.inode == 0) {
    return failure(
        "an earlier checkpoint found that data which the job wrote is lost, so no later image "
        "could be right; resume from the last image");
  }
  for (const StoredFd& open : capture.to_sync) {
    if (write.is_of(status_of(open.get()).value_or({})))
      return lost_write(write.error, name_of(open.get()));
  }
  // With many open files, `to_sync` has only the first of them.
  for (const LiveProcess& process : capture.processes) {
    for (const LiveDescriptor& open : process.descriptors) {
      if (write.is_of(status_of(open.duplicate).value_or({})))
        return lost_write(write.error, name_of(open.duplicate));
    }
  }
  return {};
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

Status add_changed_files(CaptureContext& capture) {
  Vector<String> paths;
  bool singly = true;
  for (const Epoch& epoch : capture.epochs) singly &= list_changed_paths(epoch, paths);
  singly &= paths.size() <= kMaxSyncedSingly;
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
    CR_ASSIGN((singly ? capture.to_sync : capture.file_systems_to_sync).emplace_back(),
              capture.store.add(std::move(file)));
  }
  return {};
}

Status sync_remote_files(CaptureContext& capture, const Log& log) {
  if (log.valid() && (log.header().flags & kHasWriteErrors) != 0) {
    for (const FileRecord* file : capture.epochs[0].all<FileRecord>()) {
      if (file->write_error == 0) continue;
      CR_TRY(check_is_closed(capture, {file->facts.device, file->facts.inode, file->write_error}));
    }
  }
  for (const LostWrite& write : lost_writes()) CR_TRY(check_is_closed(capture, write));
  Status synced;
  std::erase_if(capture.to_sync, [&](const StoredFd& file) {
    if (is_local_file_system(file_system_of(file.get()))) return false;
    if (Status status = sync_file(file.get(), log); synced.ok()) synced = std::move(status);
    return true;
  });
  return synced;
}

Status flush_to_file_servers(std::span<const LiveProcess> processes, const Log& log) {
  for (const LiveProcess& process : processes) {
    for (const LiveDescriptor& open : process.descriptors) {
      if (!S_ISREG(status_of(open.duplicate).value_or({}).st_mode) ||
          (sys(SYS_fcntl, open.duplicate, F_GETFL) & O_ACCMODE) == O_RDONLY)
        continue;
      const uint64_t type = file_system_of(open.duplicate);
      if (is_local_file_system(type) || is_pseudo_file_system(type)) continue;
      // A descriptor of its own leaves the report of a write error to the job's descriptor too.
      const Result<Fd> file = open_file(descriptor_path(open.duplicate), O_RDONLY | O_NONBLOCK);
      if (file.ok()) CR_TRY(sync_file(file->get(), log));
    }
  }
  return {};
}

Status sync_files(std::span<const StoredFd> files, std::span<const StoredFd> file_systems,
                  const Log& log) {
  for (const StoredFd& file : files) CR_TRY(sync_file(file.get(), log));
  for (const StoredFd& file : file_systems) {
    const long synced = sys_retry(SYS_syncfs, file.get());
    if (synced == 0) continue;
    // The kernel does not say which file has lost data, and does not report the error again.
    note_lost_write({.error = static_cast<int>(-synced)});
    Error error = system_failure(synced, "data on the file system of ", quote(name_of(file.get())),
                                 " is lost, so this run takes no more checkpoints");
    error.code = kWriteLost;
    return error;
  }
  return {};
}

}  // namespace cr
