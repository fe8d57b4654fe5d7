// Reads a process's status, children and ancestors from /proc.
#pragma once

#include "ckpt/base/range.h"
#include "ckpt/base/result.h"

namespace cr {

// The fields of /proc/PID/stat that ckpt uses.
struct ProcessStat {
  String name;
  char state = '?';
  int parent = 0;
  int group = 0;
  int session = 0;
  uint64_t terminal = 0;  // The device number of the controlling terminal, or 0.
  int thread_count = 0;
  uint64_t cpu_ticks = 0;    // User and system time together, in clock ticks.
  uint64_t start_ticks = 0;  // When the process started, in clock ticks since boot.
  Range code, data, arguments, environment;
  uint64_t stack_start = 0;
  uint64_t heap_start = 0;
  int exit_signal = 0;
  int wait_status = 0;

  // A process whose first thread has exited is listed as a zombie while its other threads run on.
  bool has_ended() const { return (state == 'Z' || state == 'X') && thread_count <= 1; }
};

Result<ProcessStat> parse_stat(Text text);
Result<ProcessStat> read_stat(int pid);
Result<ProcessStat> read_stat(int pid, int tid);

// The content of /proc/PID/NAME, or an empty string if the file cannot be read.
String read_proc_file(int pid, Text name);

// A decimal field of /proc/PID/status, such as "Tgid"; 0 if it cannot be read.
int read_status_number(int pid, Text key);

// The children of all threads of the process. The list is complete only while the process and its
// children are stopped.
Result<Vector<int>> list_children(int pid);

// kGone means that the process or one of its ancestors could not be read, so the answer is unknown.
enum class Ancestry : uint8_t { kDescendant, kUnrelated, kGone };

// Tells whether `pid` descends from `ancestor`, or is that process itself. Needs no allocator, so
// signal handlers may call it.
Ancestry check_ancestry(int pid, int ancestor);

}  // namespace cr
