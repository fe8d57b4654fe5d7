#include "ckpt/proc/stat.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "ckpt/sys/file.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

// For kernels built without /proc/PID/task/TID/children.
Result<Vector<int>> scan_for_children(int pid) {
  CR_ASSIGN(Vector<int> children, list_numbered("/proc"));
  std::erase_if(children, [&](int other) {
    const Result<ProcessStat> stat = read_stat(other);
    return !stat.ok() || stat->parent != pid;
  });
  return children;
}

std::optional<int> parent_of(int pid) {
  char path[32] = "/proc/";
  Text("/stat").copy(std::to_chars(path + 6, path + 20, pid).ptr, 5);
  const Fd file(sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC));
  char start[128];
  const long size = sys(SYS_read, file.get(), start, sizeof start);
  if (size <= 0) return std::nullopt;
  Text rest(start, size);
  rest.remove_prefix(rest.rfind(')') + 1);
  take_word(rest);
  return parse_unsigned(take_word(rest));
}

}  // namespace

Result<ProcessStat> parse_stat(Text text) {
  const size_t open = text.find('(');
  const size_t close = text.rfind(')');
  if (open == Text::npos || close == Text::npos || close < open) {
    return failure("cannot understand a process's status: ", quote(text));
  }
  Text rest = text.substr(close + 1);
  const Text state = take_word(rest);
  std::array<uint64_t, 53> field{};  // Numbered as in proc(5).
  for (size_t i = 4; i < field.size(); i++) field[i] = parse_unsigned(take_word(rest)).value_or(0);
  return ProcessStat{.name = String(text.substr(open + 1, close - open - 1)),
                     .state = state.empty() ? '?' : state[0],
                     .parent = static_cast<int>(field[4]),
                     .group = static_cast<int>(field[5]),
                     .session = static_cast<int>(field[6]),
                     .terminal = field[7],
                     .thread_count = static_cast<int>(field[20]),
                     .cpu_ticks = field[14] + field[15],
                     .start_ticks = field[22],
                     .code = {field[26], field[27]},
                     .data = {field[45], field[46]},
                     .arguments = {field[48], field[49]},
                     .environment = {field[50], field[51]},
                     .stack_start = field[28],
                     .heap_start = field[47],
                     .exit_signal = static_cast<int>(field[38]),
                     .wait_status = static_cast<int>(field[52])};
}

Result<ProcessStat> read_stat(int pid) { return read_stat(pid, pid); }

Result<ProcessStat> read_stat(int pid, int tid) {
  CR_ASSIGN(const String text, read_file(cat("/proc/", pid, "/task/", tid, "/stat")));
  return parse_stat(text);
}

String read_proc_file(int pid, Text name) {
  return read_file(cat("/proc/", pid, '/', name)).value_or({});
}

int read_status_number(int pid, Text key) {
  const String status = read_proc_file(pid, "status");
  return static_cast<int>(parse_unsigned(find_field(status, key).value_or("")).value_or(0));
}

Result<Vector<int>> list_children(int pid) {
  if (forced("no-children-file") || !status_of("/proc/thread-self/children").ok()) {
    return scan_for_children(pid);
  }
  CR_ASSIGN(const Vector<int> threads, list_numbered(cat("/proc/", pid, "/task")));
  Vector<int> children;
  for (int tid : threads) {
    Result<String> text = read_file(cat("/proc/", pid, "/task/", tid, "/children"));
    if (!text.ok() && (text.error().code == ENOENT || text.error().code == ESRCH)) continue;
    if (!text.ok()) return text.error();
    for (Text rest = *text; const auto child = parse_unsigned(take_word(rest));) {
      children.push_back(static_cast<int>(*child));
    }
  }
  std::sort(children.begin(), children.end());
  return children;
}

Ancestry check_ancestry(int pid, int ancestor) {
  for (int next = pid; next > 0;) {
    if (next == ancestor) return Ancestry::kDescendant;
    const std::optional<int> parent = parent_of(next);
    if (!parent) return Ancestry::kGone;
    next = *parent;
  }
  return Ancestry::kUnrelated;
}

}  // namespace cr
