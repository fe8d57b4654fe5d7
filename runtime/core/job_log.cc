#include "runtime/core/job_log.h"

#include <algorithm>

#include "ckpt/journal/format.h"
#include "runtime/core/helper_thread.h"
#include "runtime/core/job.h"
#include "runtime/core/run_state.h"

namespace cr {

namespace {

// The job may have closed its stderr, and the number may now belong to a data file or to ckpt.
bool is_fit_for_messages(int fd) {
  const Result<FileStatus> status = status_of(fd);
  if (!status.ok() || sys(SYS_fcntl, fd, F_GETFD) != 0) return false;
  const JobContext context = load_run_state().value_or({}).context;
  const Vector<InheritedFile>& inherited = context.inherited.files;
  return !S_ISREG(status->st_mode) || !context.settings.stderr_file.empty() ||
         std::any_of(inherited.begin(), inherited.end(), [&](const InheritedFile& file) {
           return file.device == status->st_dev && file.inode == status->st_ino;
         });
}

}  // namespace

JobLog::JobLog() : previous_(log_descriptor()) {
  if (job.membership.supervisor != 0)
    supervisors_ = fetch_log(job.membership.supervisor).value_or({});
  if (supervisors_.valid()) {
    set_log_descriptor(supervisors_.get());
  } else if (job.membership.supervisor != 0 || !is_fit_for_messages(previous_)) {
    set_log_descriptor(-1);
  }
}

JobLog::~JobLog() { set_log_descriptor(previous_); }

void warn_from_wrapper(SupervisorQuery::Kind kind, int fd) {
  const SignalsBlocked blocked;
  if (job.membership.supervisor != 0) return tell_keeper(job.membership.supervisor, kind, fd);
  write_log_line(names_descriptor(kind) ? "warning: a descriptor " : "warning: ",
                 warning_for(kind));
}

void warn_once(Text message) {
  // The saver shares the leader's memory, so these hashes are part of every later image.
  static uint64_t given[256];
  static size_t count = 0;
  const uint64_t hash = journal::hash_bytes(bytes_of(message), 0);
  if (count == std::size(given) || std::ranges::count(given, hash) != 0) return;
  given[count++] = hash;
  log_warning(message, count == std::size(given) ? ". There will be no more such warnings" : "");
}

void run_with_job_log(FunctionRef<void()> work) {
  run_in_helper_thread([&] {
    const JobLog log;
    work();
  });
}

}  // namespace cr
