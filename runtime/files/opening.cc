#include "runtime/files/opening.h"

namespace cr {

using namespace journal;

OpenChange::OpenChange(const JournalScope& scope, int directory, const char* path, int flags)
    : file_{directory, path}, appends_((flags & O_APPEND) != 0) {
  if (!scope.log.valid() || path == nullptr || (flags & O_PATH) != 0) return;
  const bool is_exclusive = (flags & O_CREAT) != 0 && (flags & O_EXCL) != 0;
  FileStatus status{};
  long found = file_.get_status(status);
  if (found == 0 && S_ISLNK(status.st_mode) && !is_exclusive && (flags & O_NOFOLLOW) == 0) {
    file_.follows_link = true;
    found = file_.get_status(status);
  }
  may_wait_ = found == 0 && !S_ISREG(status.st_mode);
  if (found == 0 && S_ISREG(status.st_mode) && (flags & O_TRUNC) != 0 && !is_exclusive) {
    emptied_ = record_file(scope, file_, status);
    if (emptied_ != nullptr)
      begin_content_change(scope, *emptied_, file_, status, kWrittenInPlace, bytes_from(0));
  } else if (found == -ENOENT && (flags & O_CREAT) != 0) {
    is_unrecorded_ = !find_real_path(scope, file_, scope.buffers().first);
    creates_ = !is_unrecorded_ && !scope.is_excluded(scope.buffers().first.text());
    if (creates_) name_ = NameChange(scope, nullptr);
  }
}

void OpenChange::finish(const JournalScope& scope, bool succeeded, int fd) {
  if (emptied_ != nullptr) end_call(*emptied_, scope.log.tag());
  if (is_unrecorded_ && succeeded) scope.note_unrecorded(file_.path);
  if (!creates_) return;
  if (!succeeded) return name_.fail(scope);
  name_.succeed_in_creating(scope, fd >= 0 ? PathArgument{fd} : file_);
  // Sync at once for a file that is opened for appending. If a crash lost its record, the resumed
  // job would append the same lines again, whereas it simply overwrites any other new file.
  if (appends_) scope.log.sync();
}

int open_and_record(int directory, const char* path, int flags, FileCall call) {
  {
    const JournalScope scope;
    OpenChange change(scope, directory, path, flags);
    // Open within the scope, so that no checkpoint comes between recording and opening. An open()
    // that may block is made outside it, with signals unblocked.
    if (!change.may_wait()) {
      const auto fd = static_cast<int>(
          change.creates() ? call_with_space_retry(scope, scope.buffers().first.text(), call)
                           : call());
      change.finish(scope, fd >= 0, fd);
      return fd;
    }
  }
  return static_cast<int>(call());
}

}  // namespace cr
