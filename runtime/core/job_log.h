// Sends the runtime's messages to the user. They go to the supervisor's stderr if there is a
// supervisor, so that they stay out of the job's own output. Otherwise they go to the job's stderr.
// A JobLog drops them if the supervisor cannot be reached, or if the job has closed its stderr or
// put a data file in its place.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/sys/file.h"

namespace cr {

// Redirects ckpt's messages for as long as the object lives. The constructor opens a descriptor, so
// the caller must not share the job's descriptor table.
class JobLog {
 public:
  JobLog();
  JobLog(const JobLog&) = delete;
  JobLog& operator=(const JobLog&) = delete;
  ~JobLog();

 private:
  Fd supervisors_;
  int previous_;
};

// Runs `work` in a helper thread that has a JobLog.
void run_with_job_log(FunctionRef<void()> work);

// Gives the warning that warning_for() has for `kind`. Needs no allocator.
void warn_from_wrapper(SupervisorQuery::Kind kind, int fd = 0);

// Says nothing if the job has had the same warning before, in this run or an earlier one. After 256
// different warnings it gives no more.
void warn_once(Text message);

}  // namespace cr
