// Snapshot is the record that describes a saved job: its processes, their descriptors and the host.
#pragma once

#include "ckpt/image/read/reader.h"
#include "ckpt/job/context.h"
#include "ckpt/state/cpu/x86_64/cpu.h"
#include "ckpt/state/memory/mapping.h"
#include "ckpt/state/process/attributes.h"
#include "ckpt/state/process/system_v_use.h"
#include "ckpt/state/process/thread.h"
#include "ckpt/state/process/timers.h"
#include "ckpt/state/snapshot/manifest.h"
#include "ckpt/state/snapshot/symbols.h"

namespace cr {

struct Descriptor {
  int number = 0;
  bool close_on_exec = false;
  OpenFileId open_file = kNoOpenFile;
  // 0, 1 or 2 if a restart replaces the file with that standard stream of the command that restarts
  // the job.
  int stream = -1;

  template <class V>
  void fields(V& v) {
    v(1, "number", number);
    v(2, "close_on_exec", close_on_exec);
    v(3, "open_file", open_file);
    v(4, "stream", stream);
  }
};

// An open file description, which descriptors and mappings of any process may share.
struct OpenFile {
  uint32_t kind = 0;  // The Kind::id of the kind that restores it.
  int flags = 0;      // The result of F_GETFL.
  String label;  // For messages and reports: a path, "pipe" or "TCP 127.0.0.1:80", for example.

  template <class V>
  void fields(V& v) {
    v(1, "kind", kind);
    v(2, "flags", flags);
    v(3, "label", label);
  }
};

// The encoded record of one kind of state, covering all files of that kind; see kind.h.
struct KindState {
  uint32_t kind = 0;
  Bytes record;

  template <class V>
  void fields(V& v) {
    v(1, "kind", kind);
    v(2, "record", record);
  }
};

// One process of the job. A `parent`, `group` or `session` of 0 means one outside the job.
struct Process {
  int pid = 0;
  int parent = 0;
  int group = 0;
  int session = 0;
  String name;
  bool zombie = false;  // A zombie has `wait_status`, and none of the fields after that.
  int wait_status = 0;
  String program;  // The target of /proc/PID/exe.
  MemoryBounds bounds;
  Vector<Mapping> mappings;  // Sorted by address.
  Vector<Thread> threads;    // The main thread comes first, unless it has exited.
  Vector<SignalAction> actions;
  Vector<PendingSignal> pending;  // For the process as a whole. Each Thread has its own too.
  Timers timers;
  Attributes attributes;
  Vector<Descriptor> descriptors;
  // The address in the runtime at which threads resume; see ckpt/state/snapshot/run_state.h.
  uint64_t resume_entry = 0;
  int64_t cpu_time = 0;  // The process's own CPU time, in nanoseconds, including earlier runs.
  // These two include the children that the process has reaped, as wait4() would report the times
  // to the process's parent.
  int64_t user_time = 0;
  int64_t system_time = 0;
  uint64_t terminal = 0;  // The device number of the controlling terminal, or 0.
  Vector<SystemVUse> system_v;
  int exit_signal = SIGCHLD;  // The signal that the parent gets when the process exits, or 0.
  // Stopped by job control. The runtime stops the process again after a restart.
  bool stopped = false;
  ContentId program_content = kNoContent;  // The whole executable, if it is a memfd.
  Vector<String> losses;   // State that cannot be restored. A restart warns about each entry.
  bool is_traced = false;  // It has the injected runtime, and so needs a tracer and its old ids.
  int rank = -1;           // Its MPI rank, if it has one.

  template <class V>
  void fields(V& v) {
    v(1, "pid", pid);
    v(2, "parent", parent);
    v(3, "group", group);
    v(4, "session", session);
    v(5, "name", name);
    v(6, "zombie", zombie);
    v(7, "wait_status", wait_status);
    v(8, "program", program);
    v(9, "bounds", bounds);
    v(10, "mappings", mappings);
    v(11, "threads", threads);
    v(12, "actions", actions);
    v(13, "pending", pending);
    v(14, "timers", timers);
    v(15, "attributes", attributes);
    v(16, "descriptors", descriptors);
    v(17, "resume_entry", resume_entry);
    v(18, "cpu_time", cpu_time);
    v(19, "terminal", terminal);
    v(30, "system_v", system_v);
    v(40, "exit_signal", exit_signal);
    v(41, "stopped", stopped);
    v(42, "program_content", program_content);
    v(43, "losses", losses);
    v(44, "user_time", user_time);
    v(45, "system_time", system_time);
    v(46, "is_traced", is_traced);
    v(47, "rank", rank);
  }
};

// Where and when the image was written.
struct Host {
  String name;
  String kernel;
  String ckpt_version;
  Cpu cpu;
  // The three clocks at the checkpoint, in nanoseconds.
  int64_t realtime = 0;
  int64_t monotonic = 0;
  int64_t boottime = 0;

  template <class V>
  void fields(V& v) {
    v(1, "name", name);
    v(2, "kernel", kernel);
    v(3, "ckpt_version", ckpt_version);
    v(4, "cpu", cpu);
    v(5, "realtime", realtime);
    v(6, "monotonic", monotonic);
    v(7, "boottime", boottime);
  }
};

inline constexpr size_t kMaxProcesses = 1 << 16;

struct Snapshot {
  JobContext context;
  Host host;
  Vector<Process> processes;    // The leader is first, and parents precede their children.
  Vector<OpenFile> open_files;  // An OpenFileId is the index plus one.
  Vector<KindState> kinds;
  Vector<SymbolFile> symbols;
  Manifest manifest;  // Only in the head of a job that spans nodes.

  template <class V>
  void fields(V& v) {
    v(1, "context", context);
    v(2, "host", host);
    v(3, "processes", processes);
    v(4, "open_files", open_files);
    v(5, "kinds", kinds);
    v(6, "symbols", symbols);
    v(7, "manifest", manifest);
  }
};

// Decodes the image's record and validates it: it is within the format's limits, every id refers to
// something, and every content has the size of its mapping. The kinds' records are not validated
// here but by each kind's check().
Result<Snapshot> read_snapshot(const ImageReader& image);
Result<Snapshot> decode_snapshot(ByteView record, const ImageReader& image);

}  // namespace cr
