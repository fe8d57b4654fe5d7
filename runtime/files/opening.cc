#include "runtime/files/opening.h"

namespace cr {

using namespace journal;

OpenChange::OpenChange(const JournalStep& step, int directory, const char* path, int flags)
    : file_{directory, path}, appends_((flags & O_APPEND) != 0) {
  if (!step.log.valid() || path == nullptr || (flags & O_PATH) != 0) return;
  const bool is_exclusive = (flags & O_CREAT) != 0 && (flags & O_EXCL) != 0;
  FileStatus status{};
  long found = file_.examine(status);
  if (found == 0 && S_ISLNK(status.st_mode) && !is_exclusive && (flags & O_NOFOLLOW) == 0) {
    file_.follows_link = true;
    found = file_.examine(status);
  }
  may_wait_ = found == 0 && !S_ISREG(status.st_mode);
  if (found == 0 && S_ISREG(status.st_mode) && (flags & O_TRUNC) != 0 && !is_exclusive) {
    emptied_ = record_file(step, file_, status);
    if (emptied_ != nullptr)
      begin_content_change(step, *emptied_, file_, status, kWrittenInPlace, bytes_from(0));
  } else if (found == -ENOENT && (flags & O_CREAT) != 0) {
    is_unrecorded_ = !find_real_path(step, file_, step.buffers().first);
    creates_ = !is_unrecorded_ && !step.is_excluded(step.buffers().first.text());
    if (creates_) name_ = NameChange(step, nullptr);
  }
}

void OpenChange::finish(const JournalStep& step, bool succeeded, int fd) {
  if (emptied_ != nullptr) end_call(*emptied_, step.log.tag());
  if (is_unrecorded_ && succeeded) step.note_unrecorded(file_.path);
  if (!creates_) return;
  if (!succeeded) return name_.fail(step);
  name_.succeed_in_creating(step, fd >= 0 ? PathArgument{fd} : file_);
  // If any other new file outlives its record, the job writes it anew. This one would get its lines
  // twice.
  if (appends_) step.log.sync();
}

int open_and_record(int directory, const char* path, int flags, FileCall call) {
  {
    const JournalStep step;
    OpenChange change(step, directory, path, flags);
    // A checkpoint must not get between the look and the call.
    if (!change.may_wait()) {
      const auto fd = static_cast<int>(
          change.creates() ? call_with_room(step, step.buffers().first.text(), call) : call());
      change.finish(step, fd >= 0, fd);
      return fd;
    }
  }
  return static_cast<int>(call());
}

}  // namespace cr
