#include "ckpt/job/recognition.h"

#include "ckpt/job/request.h"
#include "ckpt/sys/file.h"

namespace cr {
namespace {

String status_text(int pid) { return read_file(cat("/proc/", pid, "/status")).value_or({}); }

bool lists_control_signal(Text status, Text key) {
  const SignalSet set = parse_unsigned(find_field(status, key).value_or(""), 16).value_or(0);
  return has_signal(set, kControlSignal);
}

}  // namespace

Marker look_for_marker(int pid) {
  const String line_end = cat(' ', kMarkerPath, '\n');
  // A first thread that has exited shows no mappings.
  for (int tid : list_numbered(cat("/proc/", pid, "/task")).value_or({})) {
    const Result<String> maps = read_file(cat("/proc/", pid, "/task/", tid, "/maps"));
    if (!maps.ok() && maps.error().code == EACCES) return Marker::kHidden;
    if (!maps.ok() || maps->empty()) continue;
    return maps->find(line_end) != String::npos ? Marker::kPresent : Marker::kAbsent;
  }
  return Marker::kAbsent;
}

bool takes_control_signal(int pid) {
  const String status = status_text(pid);
  // A program that the runtime cannot enter is started with it both blocked and ignored.
  return lists_control_signal(status, "SigCgt") ||
         (lists_control_signal(status, "SigBlk") && !lists_control_signal(status, "SigIgn"));
}

bool blocks_control_signal(int pid) {
  for (int tid : list_numbered(cat("/proc/", pid, "/task")).value_or({})) {
    const String status = read_file(cat("/proc/", pid, "/task/", tid, "/status")).value_or({});
    const bool has_ended = find_field(status, "State").value_or("Z").starts_with('Z');
    if (!has_ended && !lists_control_signal(status, "SigBlk")) return false;
  }
  return true;
}

bool catches_control_signal(int pid) { return lists_control_signal(status_text(pid), "SigCgt"); }

}  // namespace cr
