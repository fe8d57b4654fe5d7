// Describes a process that was started without ckpt, as if `ckpt run` had started it.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

struct RunningProcess {
  int pid = 0;
  String program;
  String directory;
  Vector<String> command;
  Vector<String> environment;
};

// Refuses a process that `ckpt attach` could not take over, as far as /proc shows.
Result<RunningProcess> examine_process(int pid);

// Replaces what this command has inherited by what the process has. All of its state then counts as
// inherited, and a restart takes it from the new host.
void take_inheritance_from(int pid, Inheritance& inherited);

}  // namespace cr
