#include "ckpt/job/recognition.h"

#include "ckpt/job/request.h"
#include "ckpt/sys/file.h"

namespace cr {
namespace {

bool is_in_sets(int pid, Text names) {
  const String status = read_file(cat("/proc/", pid, "/status")).value_or({});
  SignalSet signals = 0;
  while (!names.empty()) {
    signals |= parse_unsigned(find_field(status, take_word(names)).value_or(""), 16).value_or(0);
  }
  return has_signal(signals, kControlSignal);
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

bool takes_control_signal(int pid) { return is_in_sets(pid, "SigCgt SigBlk"); }

bool catches_control_signal(int pid) { return is_in_sets(pid, "SigCgt"); }

}  // namespace cr
