#include "ckpt/protocol/recognition.h"

#include "ckpt/proc/stat.h"
#include "ckpt/protocol/request.h"
#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/sys/file.h"

namespace cr {
namespace {

String status_text(int pid) { return read_proc_file(pid, "status"); }

SignalSet signals_under(Text status, Text key) {
  return parse_unsigned(find_field(status, key).value_or(""), 16).value_or(0);
}

bool lists_control_signal(Text status, Text key) {
  return has_signal(signals_under(status, key), kControlSignal);
}

bool has_name(int pid, Text name) { return read_stat(pid).value_or({}).name == name; }

int find_child(int pid, Text name) {
  for (int child : list_children(pid).value_or({})) {
    if (has_name(child, name)) return child;
  }
  return 0;
}

}  // namespace

MarkerPresence look_for_marker(int pid) {
  const String line_end = cat(' ', kMarkerPath, '\n');
  // Try each thread, because a main thread that has exited shows no mappings.
  for (int tid : list_numbered(cat("/proc/", pid, "/task")).value_or({})) {
    const String path = cat("/proc/", pid, "/task/", tid, "/maps");
    const Result<bool> has_marker = file_contains(path, line_end);
    if (!has_marker.ok() && has_marker.error().code == EACCES) return MarkerPresence::kHidden;
    if (has_marker.ok() && *has_marker) return MarkerPresence::kPresent;
    if (file_contains(path, "\n").value_or(false)) return MarkerPresence::kAbsent;
  }
  return MarkerPresence::kAbsent;
}

bool takes_control_signal(int pid) {
  const String status = status_text(pid);
  // A program that cannot load the runtime is started with the signal both blocked and ignored.
  return lists_control_signal(status, "SigCgt") ||
         (lists_control_signal(status, "SigBlk") && !lists_control_signal(status, "SigIgn"));
}

bool blocks_control_signal(int pid) {
  for (int tid : list_numbered(cat("/proc/", pid, "/task")).value_or({})) {
    const String status = read_proc_file(pid, cat("task/", tid, "/status"));
    const bool has_ended = find_field(status, "State").value_or("Z").starts_with('Z');
    if (!has_ended && !lists_control_signal(status, "SigBlk")) return false;
  }
  return true;
}

bool catches_control_signal(int pid) { return lists_control_signal(status_text(pid), "SigCgt"); }

SignalMasks read_signal_masks(int pid) {
  const String status = status_text(pid);
  return {.pending = signals_under(status, "ShdPnd"),
          .blocked = signals_under(status, "SigBlk"),
          .ignored = signals_under(status, "SigIgn"),
          .caught = signals_under(status, "SigCgt")};
}

RuntimePresence find_runtime(int pid) {
  const MarkerPresence marker = look_for_marker(pid);
  if (marker == MarkerPresence::kPresent) return RuntimePresence::kPresent;
  const String status = status_text(pid);
  // A process without an address space is exiting.
  if (!find_field(status, "VmSize")) return RuntimePresence::kInTransit;
  if (marker == MarkerPresence::kHidden) {
    const String own = status_text(own_pid());
    const bool has_our_ids = find_field(status, "Uid") == find_field(own, "Uid") &&
                             find_field(status, "Gid") == find_field(own, "Gid");
    return has_our_ids && lists_control_signal(status, "SigCgt") ? RuntimePresence::kPresent
                                                                 : RuntimePresence::kAbsent;
  }
  if (read_proc_file(pid, "maps").find("/libckpt.so") == String::npos)
    return RuntimePresence::kAbsent;
  if (lists_control_signal(status, "SigBlk")) return RuntimePresence::kInTransit;
  // The kernel may have refused to map the marker, or the job may have unmapped it.
  return lists_control_signal(status, "SigCgt") ? RuntimePresence::kPresent
                                                : RuntimePresence::kAbsent;
}

// A resuming process has the command line and environment of its restorer until the job's memory
// replaces them.
bool is_starting_or_resuming(int pid) {
  const String line = read_proc_file(pid, "cmdline");
  Text rest = line;
  const Text program = base_name(take_until(rest, '\0'));
  const Text subcommand = take_until(rest, '\0');
  return (program == "ckpt" && (subcommand == "run" || subcommand == "restart")) ||
         has_entry(line, "-_restart") || has_entry(line, "-_condor_restart") ||
         has_entry(read_proc_file(pid, "environ"), "CKPT_HOST=");
}

bool is_busy_with_image(int pid) {
  // For the supervisor or the keeper, examine the leader, which is a child of the keeper.
  if (const int keeper = has_name(pid, kKeeperName) ? pid : find_child(pid, kKeeperName)) {
    return std::ranges::any_of(list_children(keeper).value_or({}), [](int child) {
      return is_starting_or_resuming(child) || find_child(child, kSaverName) != 0;
    });
  }
  if (is_starting_or_resuming(pid)) return true;
  for (; pid > 1 && !has_name(pid, kKeeperName); pid = read_stat(pid).value_or({}).parent) {
    if (find_child(pid, kSaverName) != 0) return true;
  }
  return false;
}

bool has_entry(const String& list, Text beginning) {
  return list.starts_with(beginning) || list.find(cat('\0', beginning)) != String::npos;
}

}  // namespace cr
