#include "ckpt/proc/isolation.h"

#include <linux/seccomp.h>

#include <algorithm>

#include "ckpt/sys/file.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

struct NamespaceLink {
  Text file;
  Text description;
};

// The user namespace is last, since it is usually made only in order to create another namespace.
constexpr NamespaceLink kNamespaces[] = {{"mnt", "a mount"},     {"net", "a network"},
                                         {"pid", "a pid"},       {"pid_for_children", "a pid"},
                                         {"ipc", "an IPC"},      {"uts", "a UTS"},
                                         {"time", "a time"},     {"time_for_children", "a time"},
                                         {"cgroup", "a cgroup"}, {"user", "a user"}};

// Identifies a directory by its mount and its inode. The inode is not enough, because a bind mount
// shows the same inode with other mounts below it.
Result<String> identify_directory(const String& path) {
  CR_ASSIGN(const Fd directory, open_file(path, O_PATH));
  CR_ASSIGN(const FileStatus status, status_of(directory.get()));
  CR_ASSIGN(const String info, read_file(cat("/proc/thread-self/fdinfo/", directory.get())));
  return cat(find_field(info, "mnt_id").value_or(""), ':', status.st_ino);
}

String compare_namespaces(const Isolation& thread, const Isolation& given) {
  const size_t count =
      std::min({thread.namespaces.size(), given.namespaces.size(), std::size(kNamespaces)});
  for (size_t i = 0; i < count; i++) {
    if (thread.namespaces[i] != given.namespaces[i])
      return cat("has ", kNamespaces[i].description, " namespace of its own");
  }
  return thread.root == given.root ? String() : "has changed its root directory";
}

bool has_unrecorded_filter(const Isolation& thread, const Isolation& given, int recorded) {
  if (thread.seccomp_filters >= 0 && given.seccomp_filters >= 0)
    return thread.seccomp_filters != given.seccomp_filters + recorded;
  return thread.seccomp_mode == SECCOMP_MODE_FILTER && given.seccomp_mode == 0 && recorded == 0;
}

}  // namespace

Result<Isolation> read_isolation(const String& folder) {
  CR_ASSIGN(const String status, read_file(cat(folder, "/status")));
  const auto field = [&](Text key) { return find_field(status, key).value_or(""); };
  const auto bits = [&](Text key) { return parse_unsigned(field(key), 16).value_or(0); };
  Isolation isolation{
      .users = String(field("Uid")),
      .groups = cat(field("Gid"), '\t', field("Groups")),
      .capabilities = bits("CapPrm") & bits("CapEff"),
      .bounding_set = bits("CapBnd"),
      .seccomp_mode = static_cast<int>(bits("Seccomp")),
      .seccomp_filters = static_cast<int>(parse_signed(field("Seccomp_filters")).value_or(-1)),
      .control_groups = read_file(cat(folder, "/cgroup")).value_or({})};
  if (forced("no-filter-count")) isolation.seccomp_filters = -1;
  isolation.root = identify_directory(cat(folder, "/root")).value_or({});
  if (isolation.root.empty()) return isolation;
  // A link is missing if the kernel lacks that namespace, or if a pid namespace has no process yet.
  for (const NamespaceLink& link : kNamespaces) {
    isolation.namespaces.push_back(read_link(cat(folder, "/ns/", link.file)).value_or({}));
  }
  return isolation;
}

String describe_lost_isolation(const Isolation& thread, const Isolation& given,
                               int recorded_filters) {
  if (!thread.root.empty() && !given.root.empty()) {
    if (String difference = compare_namespaces(thread, given); !difference.empty())
      return difference;
  }
  if (thread.users != given.users || thread.groups != given.groups)
    return "has changed its user or group ids";
  if ((given.capabilities & ~thread.capabilities) != 0 ||
      (given.bounding_set & ~thread.bounding_set) != 0) {
    return "has given up capabilities";
  }
  if (has_unrecorded_filter(thread, given, recorded_filters))
    return "has a seccomp filter that was installed before an exec or without libc";
  return {};
}

}  // namespace cr
