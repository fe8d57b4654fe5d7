// Collects the stops and ends of the caller's children and tracees.
#pragma once

#include "ckpt/base/containers.h"

namespace cr {

struct Change {
  int id;
  int status;  // As wait() gives it.
};

// Takes all that are ready, without waiting. wait() always looks at the tasks in the same order. If
// each were resumed as soon as it is found, the first few would starve the rest.
Vector<Change> collect_changes();

// Waits at most `timeout` nanoseconds for SIGCHLD, which must be blocked, and takes it.
bool await_child_signal(int64_t timeout);

}  // namespace cr
