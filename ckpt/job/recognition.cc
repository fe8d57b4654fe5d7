#include "ckpt/job/recognition.h"

#include "ckpt/job/request.h"
#include "ckpt/sys/file.h"

namespace cr {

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
  const String status = read_file(cat("/proc/", pid, "/status")).value_or({});
  const auto set_named = [&](Text key) {
    return parse_unsigned(find_field(status, key).value_or(""), 16).value_or(0);
  };
  return has_signal(set_named("SigCgt") | set_named("SigBlk"), kControlSignal);
}

}  // namespace cr
