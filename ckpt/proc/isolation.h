// Reads and compares what isolates a thread from the rest of the host: its namespaces, root
// directory, credentials, seccomp filters and control groups. A restart cannot restore these, and
// gives every process the isolation of the command that restarts the job.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

struct Isolation {
  // The targets of the links in /proc/PID/ns, such as "mnt:[4026531841]". This list and `root` are
  // empty if the caller may not read them.
  Vector<String> namespaces;
  String root;                // The mount and inode of the root directory.
  String users;               // The Uid line of /proc/PID/status.
  String groups;              // The Gid and Groups lines.
  uint64_t capabilities = 0;  // The capabilities that are both permitted and effective.
  uint64_t bounding_set = 0;
  int seccomp_mode = 0;
  int seccomp_filters = -1;  // -1 before Linux 5.9, which does not count them.
  String control_groups;     // The text of /proc/PID/cgroup.

  template <class V>
  void fields(V& v) {
    v(1, "namespaces", namespaces);
    v(2, "root", root);
    v(3, "users", users);
    v(4, "groups", groups);
    v(5, "capabilities", capabilities);
    v(6, "bounding_set", bounding_set);
    v(7, "seccomp_mode", seccomp_mode);
    v(8, "seccomp_filters", seccomp_filters);
    v(9, "control_groups", control_groups);
  }
};

// `folder` is a thread's directory under /proc.
Result<Isolation> read_isolation(const String& folder);

// Describes a change that a restart would undo, such as "has a mount namespace of its own", or
// returns an empty string if there is none. `given` is the isolation with which the job was
// started. `recorded_filters` is the number of the thread's seccomp filters that the runtime has
// recorded and will install again. Control groups are not compared here.
String describe_lost_isolation(const Isolation& thread, const Isolation& given,
                               int recorded_filters);

}  // namespace cr
