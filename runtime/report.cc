#include "runtime/report.h"

#include <algorithm>

#include "ckpt/job/supervisor_link.h"
#include "ckpt/journal/format.h"
#include "runtime/job.h"
#include "runtime/run_state.h"

namespace cr {

namespace {

// The job may have closed its stderr, and the number may now be a data file's or one of ours.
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

void warn_once(Text message) {
  // The saver shares the leader's memory, so these are part of every later image.
  static uint64_t heard[256];
  static size_t count = 0;
  const uint64_t hash = journal::hash_bytes(bytes_of(message), 0);
  if (count == std::size(heard) || std::ranges::count(heard, hash) != 0) return;
  heard[count++] = hash;
  log_warning(message, count == std::size(heard) ? ". There will be no more such warnings" : "");
}

void report_checkpoint(const Order& order, bool saved, Text message) {
  if (!saved) {
    write_log_line("the checkpoint failed, and the job runs on: ", message);
  } else if (log_level() >= LogLevel::kInfo) {
    write_log_line("", message);
  }
  for (uint64_t requester : std::span(order.requesters, order.requester_count)) {
    tell_requester(requester, saved ? Reply::kSaved : Reply::kFailed, message);
  }
}

}  // namespace cr
