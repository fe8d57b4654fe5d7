#include "runtime/files/content_changes.h"

#include <sys/statfs.h>

#include "ckpt/journal/old_data.h"
#include "ckpt/journal/other_writers.h"
#include "ckpt/state/files/path_names.h"

namespace cr {

using namespace journal;

namespace {

// A path by which another thread, with its own descriptors, reaches the same file.
const char* path_for_other_thread(PathArgument file, PathText& buffer) {
  if (file.path != nullptr && (file.path[0] == '/' || file.directory == AT_FDCWD)) return file.path;
  buffer.shorten(0).add("/proc/self/task/").add_number(own_tid()).add("/fd/");
  buffer.add_number(file.directory);
  return (file.path != nullptr ? buffer.add("/").add(file.path) : buffer).c_str();
}

// Returns the flags that the record gains by it.
uint32_t mark_file(const JournalStep& step, const FileRecord& record, PathArgument file,
                   const FileStatus& status) {
  const char* const path =
      file.path != nullptr ? path_for_other_thread(file, step.buffers().spare) : nullptr;
  const WriterMark own = mark_of(step.log.header());
  const WriterMark found = read_writer_mark(file.directory, path, status.st_ino);
  uint32_t flags = 0;
  if (found.is_of_another(own.job) && (record.is_new() || record.has(kMarked)))
    flags |= kHasOtherWriter;
  if (found == own || set_writer_mark(file.directory, path, status.st_ino, own)) flags |= kMarked;
  return flags;
}

// Returns whether the log must be synced for them.
bool add_flags(FileRecord& record, uint32_t flags) {
  const uint32_t added = flags & ~record.flags.fetch_or(flags);
  return (added & (record.is_new() ? kHasOtherWriter : ~0U)) != 0;
}

}  // namespace

bool has_other_writer(const JournalStep& step, const FileRecord& record, PathArgument file,
                      const FileStatus& status) {
  if (!record.is_new() && !record.has(kWritten)) return false;
  if (!shows_other_writer(record, status, {})) return false;
  struct statfs disk {};
  file.path != nullptr ? sys(SYS_statfs, path_for_other_thread(file, step.buffers().spare), &disk)
                       : sys(SYS_fstatfs, file.directory, &disk);
  return is_local_file_system(disk.f_type) ||
         shows_other_writer(record, status, {kRemoteDateMargin});
}

FileRecord* record_file(const JournalStep& step, PathArgument file, const FileStatus& status) {
  FileRecord* record = step.log.find_file(status);
  if (record != nullptr) return record->has(kIgnored) ? nullptr : record;
  if (status.st_nlink == 0) return nullptr;
  PathText& path = step.buffers().first;
  const bool is_found = find_real_path(step, file, path);
  if (is_found && step.is_excluded(without_deleted_mark(path.text()))) return nullptr;
  FileStatus named{};
  if (!is_found || (without_deleted_mark(path.text()) != path.text() &&
                    sys(SYS_newfstatat, AT_FDCWD, path.c_str(), &named, AT_SYMLINK_NOFOLLOW) < 0)) {
    step.note_unrecorded(is_found || file.path == nullptr ? path.c_str() : file.path);
    return nullptr;
  }
  return step.log.add_file(status, path.text());
}

void begin_content_change(const JournalStep& step, FileRecord& record, PathArgument file,
                          const FileStatus& status, uint32_t flags, Range changed) {
  flags |= kWritten;
  if (has_other_writer(step, record, file, status)) flags |= kHasOtherWriter;
  // A new file that is written from start to end is seldom shared, and there may be millions.
  if (!record.is_new() || (flags & kWrittenInPlace) == 0)
    flags |= mark_file(step, record, file, status);
  note_activity(record, step.log.tag(), read_file_clock(CLOCK_REALTIME), 1);
  bool needs_sync = add_flags(record, flags);
  if (step.log.keeps_old_data() && !record.has(kHasOtherWriter) &&
      lacks_old_bytes(record, changed)) {
    const char* const path = path_for_other_thread(file, step.buffers().spare);
    run_with_own_descriptors([&] { keep_old_bytes(step.log, record, changed, path); });
    // The copy may have taken longer than a call that is under way is given.
    note_activity(record, step.log.tag(), read_file_clock(CLOCK_REALTIME), 0);
    needs_sync = true;
  }
  if (needs_sync) step.log.sync();
}

void end_call(FileRecord& record, uint32_t tag) {
  note_activity(record, tag, read_file_clock(CLOCK_REALTIME), -1);
}

long change_by_path(PathArgument file, uint32_t flags, Range changed, FunctionRef<long()> call) {
  if (journal_tag == 0) return call();
  const JournalStep step;
  FileStatus status{};
  FileRecord* record = step.log.valid() && file.examine(status) == 0 && S_ISREG(status.st_mode)
                           ? record_file(step, file, status)
                           : nullptr;
  if (record == nullptr) return call();
  begin_content_change(step, *record, file, status, flags, changed);
  const long result = call();
  end_call(*record, step.log.tag());
  return result;
}

long change_attribute(PathArgument file, FileFlag flag, FunctionRef<long()> call) {
  if (journal_tag == 0) return call();
  const JournalStep step;
  FileStatus status{};
  const bool is_file =
      step.log.valid() && file.examine(status) == 0 &&
      (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode));
  FileRecord* record = is_file ? record_file(step, file, status) : nullptr;
  if (record == nullptr) return call();
  // The new date would hide the one that another writer has left.
  uint32_t flags = flag;
  if (has_other_writer(step, *record, file, status)) flags |= kHasOtherWriter;
  if (add_flags(*record, flags)) step.log.sync();
  if (flag != kDateSet) return call();
  note_activity(*record, step.log.tag(), read_file_clock(CLOCK_REALTIME), 1);
  const long result = call();
  if (file.examine(status) == 0) record->date_set = to_nanoseconds(status.st_mtim);
  end_call(*record, step.log.tag());
  return result;
}

int find_write_error(int fd) {
  if (journal_tag == 0 || (current_log().header().flags & kHasWriteErrors) == 0) return 0;
  const JournalStep step;
  FileStatus status{};
  if (!step.log.valid() || sys(SYS_fstat, fd, &status) < 0 ||
      (sys(SYS_fcntl, fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
    return 0;
  const FileRecord* record = step.log.find_file(status);
  return record != nullptr ? record->write_error.load() : 0;
}

}  // namespace cr
