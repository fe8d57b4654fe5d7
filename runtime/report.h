// Tells the user and those who asked how a checkpoint has ended.
#pragma once

#include "runtime/agenda.h"
#include "runtime/protocol.h"

namespace cr {

// While this lives, messages go to the supervisor's stderr if there is one. The caller has a
// descriptor table of its own.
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

// Says nothing if the job has had the same warning before, in this run or an earlier one.
void warn_once(Text message);

// Needs no allocator.
void report_checkpoint(const Order& order, bool saved, Text message);

}  // namespace cr
