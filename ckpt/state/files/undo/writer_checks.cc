#include "ckpt/state/files/undo/writer_checks.h"

#include <csignal>

#include "ckpt/base/sort_unique.h"
#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/journal/other_writers.h"
#include "ckpt/state/files/undo/find_journal.h"
#include "ckpt/state/kind/inherited.h"
#include "ckpt/state/paths/path_utils.h"

namespace cr {

using namespace journal;

namespace {

// After a node has died, the log may lack its last updates. The kernel writes a dirty page back
// within about 35 seconds.
constexpr int64_t kLostStateMargin = kMinute;
// How long to wait for a run that was just killed to close its files.
constexpr int64_t kWaitForClose = kSecond;
// File times come from a coarse clock, which can lag by this much.
constexpr int64_t kCoarseClockLag = 20 * kMillisecond;

// The kernel refuses a read lease on a file that anyone has open for writing.
bool refuses_lease(const String& path) {
  const Fd file = open_file(path, O_RDONLY | O_NONBLOCK).value_or({});
  if (!is_local_file_system(file_system_of(file.get()))) return false;
  return take_lease(file.get(), F_RDLCK) == -EAGAIN;
}

Vector<String> own_temporary_directories(const RestoreContext& restore_context) {
  Vector<String> directories = saved_files_of(restore_context.snapshot).temporary_directories;
  for (String& directory : directories) directory = restore_context.relocate(directory);
  return directories;
}

// This node may be the file server. So a file system is shared, whatever its type is here, if it
// has the image or if another node has found it to be shared.
Vector<uint64_t> list_shared_devices(const RestoreContext& restore_context) {
  Vector<String> directories = restore_context.shared_files.changed_directories;
  directories.emplace_back(directory_name(follow_symlinks(restore_context.context.head_image())));
  Vector<uint64_t> devices;
  for (const String& directory : directories)
    devices.push_back(status_of(nearest_existing(directory)).value_or({}).st_dev);
  sort_and_deduplicate(devices);
  return devices;
}

uint64_t inode_of(const FileRecord* file) { return file->facts.inode; }
uint64_t file_of(const BlocksRecord* blocks) { return blocks->facts.file; }

}  // namespace

long take_lease(int fd, int type) {
  // An open() that breaks the lease signals this process, so choose a signal that is ignored.
  sys(SYS_fcntl, fd, F_SETSIG, SIGURG);
  return sys(SYS_fcntl, fd, F_SETLEASE, type);
}

WriterChecks::WriterChecks(const RestoreContext& restore_context, const FoundJournal& journal)
    : restore_context_(restore_context),
      ownership_at_checkpoint_(restore_context.context,
                               restore_context.snapshot.context.settings.own,
                               restore_context.image.path()),
      ownership_(restore_context.context, restore_context.context.settings.own,
                 restore_context.image.path()),
      temporary_(restore_context.context, own_temporary_directories(restore_context)),
      journal_(journal) {}

bool WriterChecks::is_excluded(const String& path) const {
  if (ownership_.excludes(path)) return true;
  const Result<FileStatus> status = status_of(path, AT_SYMLINK_NOFOLLOW);
  return status.ok() && std::ranges::any_of(restore_context_.context.inherited.files,
                                            [&](const InheritedFile& file) {
                                              return (file.number == 1 || file.number == 2) &&
                                                     same_inode(file, *status);
                                            });
}

bool WriterChecks::is_node_local(Text path) const {
  const Text parent = directory_name(path);
  if (parent == last_directory_.first) return last_directory_.second;
  if (shared_devices_.empty()) shared_devices_ = list_shared_devices(restore_context_);
  const Fd directory = open_file(nearest_existing(parent), O_PATH).value_or({});
  const bool is_local =
      is_local_file_system(file_system_of(directory.get())) &&
      !std::ranges::binary_search(shared_devices_, status_of(directory.get()).value_or({}).st_dev);
  last_directory_ = {String(parent), is_local};
  return is_local;
}

bool WriterChecks::is_declared_own(Text path) const {
  if (!ownership_.names(path) || !ownership_.names_exactly(path)) return false;
  return !ownership_at_checkpoint_.names_exactly(path) ||
         (!journal_.knows_all_changes() && !restore_context_.context.is_foreign_directory);
}

bool WriterChecks::has_mark_of_this_job(const String& path, const FileStatus& found) const {
  const uint64_t job = read_writer_mark(-1, path.c_str(), found.st_ino).job;
  return job != 0 && job == restore_context_.context.origin.id;
}

bool WriterChecks::has_mark_of_another_job(const String& path, const FileStatus& found) const {
  // A job without a journal sets no writer mark, so any mark on the file may be from long ago.
  if (restore_context_.snapshot.context.journal.empty()) return false;
  return read_writer_mark(-1, path.c_str(), found.st_ino)
      .is_of_another(restore_context_.context.origin.id);
}

bool WriterChecks::has_mark_of_later_run(const String& path, const FileStatus& found) const {
  const WriterMark mark = read_writer_mark(-1, path.c_str(), found.st_ino);
  return mark.job == restore_context_.context.origin.id &&
         mark.run > restore_context_.snapshot.context.restart_count;
}

bool WriterChecks::is_open_for_writing_elsewhere(const String& path,
                                                 const FileStatus& found) const {
  // If the job is still running, the process that has the file open is most likely the job itself.
  if (!journal_.epoch_in_use.empty()) return false;
  if (!S_ISREG(found.st_mode) || is_inherited(restore_context_.context, found)) return false;
  while (refuses_lease(path)) {
    if (deadline_ == 0) deadline_ = monotonic_now() + kWaitForClose;
    if (monotonic_now() >= deadline_) return true;
    sleep_for(2 * kMillisecond);
  }
  return false;
}

EpochFiles::EpochFiles(const Epoch& epoch, const RestoreContext& restore_context,
                       const WriterChecks& writer_checks)
    : epoch_(epoch),
      writer_checks_(writer_checks),
      relocation_(relocation_of(epoch, restore_context.context)),
      is_from_this_boot_(epoch.is_from_this_boot()),
      new_files_(epoch.all_including_undone<FileRecord>()),
      blocks_(epoch.all_including_undone<BlocksRecord>()) {
  for (const FileRecord* file : new_files_) inodes_.push_back(inode_of(file));
  std::ranges::sort(inodes_);
  std::erase_if(new_files_, [](const FileRecord* f) { return !f->is_new() || f->has(kGone); });
  std::ranges::sort(new_files_, {}, inode_of);
  std::ranges::sort(blocks_, {}, [](const BlocksRecord* b) { return std::pair(file_of(b), b); });
}

bool EpochFiles::is_same_file(const FileRecord& file, uint64_t inode,
                              const FileStatus& found) const {
  if ((found.st_mode & S_IFMT) != (file.facts.mode & S_IFMT)) return false;
  if (file.facts.inode == inode) return true;
  // In a copy of the job's directory the inodes differ, and only the times can identify the files.
  if (!epoch_.copied_at() && relocation_.old_directory == relocation_.new_directory) return false;
  const int64_t modified = to_nanoseconds(found.st_mtim);
  const auto is_date = [&](int64_t date) {
    // tar keeps only whole seconds.
    return modified == date || modified == date / kSecond * kSecond;
  };
  return is_date(file.facts.modified) || is_date(file.explicit_mtime) ||
         modified >= (epoch_.header().facts.started - kCoarseClockLag) / kSecond * kSecond;
}

int64_t EpochFiles::mtime_margin(const String& path) const {
  const Fd file = open_file(path, O_PATH | O_NOFOLLOW).value_or({});
  return (is_local_file_system(file_system_of(file.get())) ? 0 : kRemoteMtimeMargin) +
         (is_from_this_boot_ ? 0 : kLostStateMargin);
}

bool EpochFiles::has_other_writer(const FileRecord& file, const String& path,
                                  const FileStatus& found) const {
  if ((file.is_new() || file.has(kMarked)) && !S_ISLNK(found.st_mode) &&
      writer_checks_.has_mark_of_another_job(path, found))
    return true;
  if (writer_checks_.is_open_for_writing_elsewhere(path, found)) return true;
  if (writer_checks_.is_declared_own(path)) return false;
  // Only the merged epoch can tell the job's other nodes from strangers.
  if (epoch_.has(kSpansNodes) && !writer_checks_.is_node_local(path))
    return file.has(kHasOtherWriter);
  DetectionLimits certainty{mtime_margin(path), is_from_this_boot_};
  // A modification time from before the epoch shows a write from outside the job only if the log is
  // complete. If the node died, a time that the job set itself may not have reached the log.
  if (found.st_ino == file.facts.inode && !epoch_.copied_at() && is_from_this_boot_)
    certainty.earliest_mtime =
        epoch_.header().facts.started - kCoarseClockLag - certainty.mtime_margin;
  // A copy that did not preserve times has given the file about the same time as the log.
  if (const std::optional<int64_t> copied = epoch_.copied_at();
      copied && found.st_ino != file.facts.inode) {
    certainty.mtime_margin += std::max<int64_t>(*copied - last_change(file), 0) + kMinute;
  }
  return shows_other_writer(file, found, certainty);
}

const FileRecord* EpochFiles::find_file_under_name(const NameRecord& name, uint64_t inode,
                                                   const FileStatus& found) const {
  const auto* last = epoch_.find<FileRecord>(name.after);
  // The undo has just recreated this directory in order to restore the files that were in it.
  if (last != nullptr && last->is_new() && last->has(kToBeRecreated) && S_ISDIR(found.st_mode))
    return last;
  if (last != nullptr && last->has(kGone)) last = nullptr;
  if (last != nullptr && inode_of(last) == inode) return last;
  // The name's record may be stale: the job may have been killed during a rename, or two of its
  // processes may have raced. So look at every new file with this inode.
  for (auto file = std::ranges::lower_bound(new_files_, inode, {}, inode_of);
       file != new_files_.end() && inode_of(*file) == inode; ++file) {
    if (is_same_file(**file, inode, found)) return *file;
  }
  return last != nullptr && is_same_file(*last, inode, found) ? last : nullptr;
}

bool EpochFiles::is_remade_by_restart(const NameRecord& name, const FileStatus& found) const {
  const auto* made = epoch_.find<FileRecord>(name.after);
  if (!epoch_.has(kClosed) || made == nullptr || !made->is_new() ||
      made->has(kGone | kHasOtherWriter) ||
      (made->facts.mode & S_IFMT) != (found.st_mode & S_IFMT) || S_ISREG(found.st_mode) ||
      found.st_uid != sys(SYS_geteuid))
    return false;
  const String path = locate(name.path());
  return S_ISSOCK(found.st_mode) || S_ISFIFO(found.st_mode) ||
         (writer_checks_.is_temporary(path) && made->facts.inode != found.st_ino &&
          !writer_checks_.has_mark_of_another_job(path, found));
}

bool EpochFiles::contains_files_of_others(const String& directory, int64_t time,
                                          FunctionRef<bool(const FileStatus&)> is_recorded) const {
  if (epoch_.copied_at()) return false;
  const int64_t latest = time + mtime_margin(directory);
  for (Vector<String> unvisited{directory}; !unvisited.empty();) {
    const String parent = std::move(unvisited.back());
    unvisited.pop_back();
    for (const String& name : list_directory(parent).value_or({})) {
      const String path = join_path(parent, name);
      const FileStatus status = status_of(path, AT_SYMLINK_NOFOLLOW).value_or({});
      if (writer_checks_.is_excluded(path)) continue;
      if (S_ISDIR(status.st_mode)) {
        unvisited.push_back(path);
      } else if (std::min(to_nanoseconds(status.st_mtim), to_nanoseconds(status.st_ctim)) >
                     latest &&
                 !is_recorded(status)) {
        // The modification time alone proves nothing, since a file may be dated in the future.
        return true;
      }
    }
  }
  return false;
}

Vector<BlocksRecord::Facts> EpochFiles::kept_blocks(const FileRecord& file) const {
  Vector<BlocksRecord::Facts> kept;
  const uint64_t offset = epoch_.offset_of(file.head);
  for (auto blocks = std::ranges::lower_bound(blocks_, offset, {}, file_of);
       blocks != blocks_.end() && file_of(*blocks) == offset; ++blocks) {
    kept.push_back((*blocks)->facts);
  }
  return kept;
}

}  // namespace cr
