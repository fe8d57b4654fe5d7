// What sets a thread apart from the rest of the host: its namespaces, root directory, credentials,
// seccomp filters and control groups. A restart gives every process the restarter's.
#pragma once

#include "ckpt/sys/result.h"

namespace cr {

struct Isolation {
  // Where the links in /proc/PID/ns lead, such as "mnt:[4026531841]". The entries and `root` are
  // empty if the caller may not look.
  Vector<String> namespaces;
  String root;  // The mount and inode of the root directory.
  String users;
  String groups;
  uint64_t capabilities = 0;  // The permitted and effective ones.
  uint64_t bounding_set = 0;
  int seccomp_mode = 0;
  int seccomp_filters = -1;  // Linux counts them from 5.9 on.
  String control_groups;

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

// `folder` is that of a thread under /proc.
Result<Isolation> read_isolation(const String& folder);

// What a thread has changed since the job was started with `given`, such as "has a mount namespace
// of its own"; empty if it has changed nothing that a restart would undo. `recorded_filters` of its
// seccomp filters are known to the runtime, which installs them again.
String describe_lost_isolation(const Isolation& thread, const Isolation& given,
                               int recorded_filters);

}  // namespace cr
