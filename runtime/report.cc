#include "runtime/report.h"

#include "ckpt/job/supervisor_link.h"
#include "runtime/job.h"

namespace cr {

JobLog::JobLog() : previous_(log_descriptor()) {
  if (job.membership.supervisor != 0)
    supervisors_ = fetch_log(job.membership.supervisor).value_or({});
  if (supervisors_.valid()) {
    set_log_descriptor(supervisors_.get());
  } else if (job.membership.supervisor != 0 || sys(SYS_fcntl, previous_, F_GETFD) != 0) {
    // The job has closed its stderr, and the number is now a file's or one of ours.
    set_log_descriptor(-1);
  }
}

JobLog::~JobLog() { set_log_descriptor(previous_); }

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
