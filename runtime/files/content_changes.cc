#include "runtime/files/content_changes.h"

#include <sys/statfs.h>

#include "ckpt/journal/old_data.h"
#include "ckpt/journal/other_writers.h"
#include "ckpt/state/files/common/lost_writes.h"
#include "ckpt/state/paths/path_utils.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/files/descriptor_cache.h"

namespace cr {

using namespace journal;

namespace {

// Returns a path by which a thread with its own descriptor table can reach the file.
const char* path_for_other_thread(PathArgument file, PathText& buffer) {
  if (file.path != nullptr && (file.path[0] == '/' || file.directory == AT_FDCWD)) return file.path;
  buffer.shorten(0).add("/proc/self/task/").add_number(own_tid()).add("/fd/");
  buffer.add_number(file.directory);
  return (file.path != nullptr ? buffer.add("/").add(file.path) : buffer).c_str();
}

// Checks and sets the file's writer mark. Returns the flags to add to the file's record.
uint32_t mark_file(const JournalScope& scope, const FileRecord& record, PathArgument file,
                   const FileStatus& status) {
  const char* const path =
      file.path != nullptr ? path_for_other_thread(file, scope.buffers().spare) : nullptr;
  const WriterMark own = mark_of(scope.log.header());
  const WriterMark found = read_writer_mark(file.directory, path, status.st_ino);
  uint32_t flags = 0;
  if (found.is_of_another(own.job) && (record.is_new() || record.has(kMarked)))
    flags |= kHasOtherWriter;
  if (found == own || set_writer_mark(file.directory, path, status.st_ino, own)) flags |= kMarked;
  return flags;
}

// Returns whether the newly added flags require the log to be synced.
bool add_flags(FileRecord& record, uint32_t flags) {
  const uint32_t added = flags & ~record.flags.fetch_or(flags);
  return (added & (record.is_new() ? kHasOtherWriter : ~0U)) != 0;
}

// Returns the errno of a failed write to the file that a checkpoint has learnt of, or 0.
int find_write_error(int fd) {
  const bool is_in_journal =
      journal_tag != 0 && (current_log().header().flags & kHasWriteErrors) != 0;
  FileStatus status{};
  if ((!is_in_journal && lost_writes().empty()) || sys(SYS_fstat, fd, &status) < 0 ||
      (sys(SYS_fcntl, fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
    return 0;
  for (const LostWrite& write : lost_writes()) {
    if (write.is_of(status)) return write.error;
  }
  const JournalScope scope;
  if (!scope.log.valid()) return 0;
  const FileRecord* record = scope.log.find_file(status);
  return record != nullptr ? record->write_error.load() : 0;
}

}  // namespace

bool has_other_writer(const JournalScope& scope, const FileRecord& record, PathArgument file,
                      const FileStatus& status) {
  // Sizes and times cannot tell another node of the job from a stranger. A restart judges them once
  // it has the records of all nodes.
  if (scope.log.spans_nodes()) return record.has(kHasOtherWriter);
  // The job has not written to such a file, but someone may have since its record was made.
  const bool is_unwritten = !record.is_new() && !record.has(kWritten);
  if (is_unwritten && !S_ISREG(status.st_mode)) return false;
  if (is_unwritten && static_cast<uint64_t>(status.st_size) != record.facts.size) return true;
  if (!shows_other_writer(record, status, {})) return false;
  struct statfs disk {};
  file.path != nullptr ? sys(SYS_statfs, path_for_other_thread(file, scope.buffers().spare), &disk)
                       : sys(SYS_fstatfs, file.directory, &disk);
  return is_local_file_system(disk.f_type) ||
         (!is_unwritten && shows_other_writer(record, status, {kRemoteMtimeMargin}));
}

FileRecord* record_file(const JournalScope& scope, PathArgument file, const FileStatus& status) {
  FileRecord* record = scope.log.find_file(status);
  if (record != nullptr) return record->has(kIgnored) ? nullptr : record;
  if (status.st_nlink == 0) return nullptr;
  PathText& path = scope.buffers().first;
  const bool is_found = find_real_path(scope, file, path);
  if (is_found && scope.is_excluded(without_deleted_mark(path.text()))) return nullptr;
  FileStatus named{};
  if (!is_found || (without_deleted_mark(path.text()) != path.text() &&
                    sys(SYS_newfstatat, AT_FDCWD, path.c_str(), &named, AT_SYMLINK_NOFOLLOW) < 0)) {
    scope.note_unrecorded(is_found || file.path == nullptr ? path.c_str() : file.path);
    return nullptr;
  }
  return scope.log.add_file(status, path.text());
}

void begin_content_change(const JournalScope& scope, FileRecord& record, PathArgument file,
                          const FileStatus& status, uint32_t flags, Range changed) {
  flags |= kWritten;
  if (has_other_writer(scope, record, file, status)) flags |= kHasOtherWriter;
  // Skip the mark for a new file that is not opened for appending. Such files are seldom shared,
  // and there may be millions.
  if (!record.is_new() || (flags & kWrittenInPlace) == 0)
    flags |= mark_file(scope, record, file, status);
  note_activity(record, scope.log.tag(), read_file_clock(CLOCK_REALTIME), 1);
  bool needs_sync = add_flags(record, flags);
  if (scope.log.keeps_old_data() && !record.has(kHasOtherWriter) &&
      lacks_old_bytes(record, changed)) {
    const char* const path = path_for_other_thread(file, scope.buffers().spare);
    run_with_empty_descriptor_table([&] { keep_old_bytes(scope.log, record, changed, path); });
    // Refresh the time. After a long copy, a restart could otherwise take the job's write for
    // another writer's.
    note_activity(record, scope.log.tag(), read_file_clock(CLOCK_REALTIME), 0);
    needs_sync = true;
  }
  if (needs_sync) scope.log.sync();
}

void end_call(FileRecord& record, uint32_t tag) {
  note_activity(record, tag, read_file_clock(CLOCK_REALTIME), -1);
}

long change_by_path(PathArgument file, uint32_t flags, Range changed, FunctionRef<long()> call) {
  if (journal_tag == 0) return call();
  const JournalScope scope;
  FileStatus status{};
  FileRecord* record = scope.log.valid() && file.get_status(status) == 0 && S_ISREG(status.st_mode)
                           ? record_file(scope, file, status)
                           : nullptr;
  if (record == nullptr) return call();
  begin_content_change(scope, *record, file, status, flags, changed);
  const long result = call();
  end_call(*record, scope.log.tag());
  return result;
}

long change_attribute(PathArgument file, FileFlag flag, FunctionRef<long()> call) {
  if (journal_tag == 0) return call();
  const JournalScope scope;
  FileStatus status{};
  const bool is_file =
      scope.log.valid() && file.get_status(status) == 0 &&
      (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode));
  FileRecord* record = is_file ? record_file(scope, file, status) : nullptr;
  if (record == nullptr) return call();
  // Check now, because a new modification time would hide a change by a process outside the job.
  uint32_t flags = flag;
  if (has_other_writer(scope, *record, file, status)) flags |= kHasOtherWriter;
  if (add_flags(*record, flags)) scope.log.sync();
  if (flag != kMtimeSet) return call();
  note_activity(*record, scope.log.tag(), read_file_clock(CLOCK_REALTIME), 1);
  const long result = call();
  if (file.get_status(status) == 0) record->explicit_mtime = to_nanoseconds(status.st_mtim);
  end_call(*record, scope.log.tag());
  return result;
}

long record_close(int fd, FunctionRef<long()> call) {
  const int error = find_write_error(forget_descriptor(fd));
  const long result = call();
  return error != 0 ? with_errno(-error) : result;
}

}  // namespace cr
