#include "cli/report/backtrace_text.h"

#include <algorithm>
#include <map>

#include "cli/report/layout.h"

namespace cr {
namespace {

String frame_line(const Frame& frame) {
  const String function = frame.function.empty() ? "??" : printable(frame.function);
  if (frame.module.empty()) return cat(function, "  at ", hex_address(frame.address));
  return cat(function, "  in ", printable(base_name(frame.module)), '+',
             hex_address(frame.module_address));
}

String stack_text(const Backtrace& frames, bool all) {
  if (frames.empty()) return "    its registers are not in the image\n";
  Vector<Vector<String>> rows;
  for (size_t i = 0, next = 0; i < frames.size(); i = next) {
    next = i + 1;
    if (!all && frames[i].in_runtime) {
      while (next < frames.size() && frames[next].in_runtime) next++;
      rows.push_back({cat('#', i), "(ckpt's runtime)"});
      continue;
    }
    while (!all && next < frames.size() && frames[next] == frames[i]) next++;
    const String repeats = next - i > 1 ? cat("  (", next - i, " times)") : "";
    rows.push_back({cat('#', i), cat(frame_line(frames[i]), repeats)});
  }
  constexpr size_t kAtEachEnd = 60;
  const size_t hidden = rows.size() - rows_to_show(rows.size(), 2 * kAtEachEnd, all);
  Table table("ll");
  for (size_t i = 0; i < rows.size(); i++) {
    if (i == kAtEachEnd && hidden > 0) {
      table.add({"", String(trim(more_line(hidden)))});
      i += hidden;
    }
    table.add(rows[i]);
  }
  return table.render("    ");
}

}  // namespace

String backtraces_text(const Process& process, std::span<const Backtrace> backtraces, bool all) {
  struct Group {
    String stack;
    Vector<String> threads;
  };
  Vector<Group> groups;
  std::map<String, size_t> places;
  for (size_t i = 0; i < backtraces.size(); i++) {
    const String stack = stack_text(backtraces[i], all);
    const size_t place = all ? i : places.try_emplace(stack, groups.size()).first->second;
    if (place == groups.size()) groups.push_back({stack});
    const Thread& thread = process.threads[i];
    groups[place].threads.push_back(cat(thread.tid, ' ', quote(thread.name)));
  }
  String out;
  for (const Group& group : groups) {
    const size_t count = group.threads.size();
    const size_t shown = rows_to_show(count, 8, all);
    out += cat("\n  ", count == 1 ? "Thread " : cat(count, " threads: "),
               joined(std::span(group.threads).first(shown), ", "), shown < count ? ", ..." : "",
               '\n', group.stack);
  }
  return out;
}

}  // namespace cr
