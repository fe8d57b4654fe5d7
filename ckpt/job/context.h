// Who a job is and how it was started. The context travels in the image, and each restart hands the
// job a new one.
#pragma once

#include "ckpt/job/isolation.h"
#include "ckpt/job/settings.h"
#include "ckpt/sys/memory_policy.h"

namespace cr {

// A file that `ckpt run` refuses to resume over once it has been edited.
struct Input {
  String path;
  uint64_t size = 0;
  uint64_t hash = 0;
  bool edited = false;  // Found so by a requeue, which resumes all the same.

  template <class V>
  void fields(V& v) {
    v(1, "path", path);
    v(2, "size", size);
    v(3, "hash", hash);
    v(4, "edited", edited);
  }
};

// Set at the first start, and carried through every restart.
struct Origin {
  Vector<String> command;
  int64_t started_at = 0;  // CLOCK_REALTIME.
  CpuLevel cpu = CpuLevel::kNative;
  Vector<Input> inputs;             // The program is first.
  Vector<String> relative_command;  // See command_line.h.
  bool leads_group = false;         // Without ckpt, the program would have led its process group.
  uint64_t id = 0;  // Random. It tells this job's journal and files from those of others.

  template <class V>
  void fields(V& v) {
    v(1, "command", command);
    v(2, "started_at", started_at);
    v(3, "cpu", cpu);
    v(4, "inputs", inputs);
    v(5, "relative_command", relative_command);
    v(20, "leads_group", leads_group);
    v(30, "id", id);
  }
};

// A descriptor that the job was started or restarted with.
struct InheritedFile {
  int number = 0;
  uint64_t device = 0;
  uint64_t inode = 0;
  int access_mode = 0;
  int mark = 0;  // If not 0, the F_GETSIG that tells it from the job's own opens of the same file.

  template <class V>
  void fields(V& v) {
    v(1, "number", number);
    v(2, "device", device);
    v(3, "inode", inode);
    v(4, "access_mode", access_mode);
    v(5, "mark", mark);
  }
};

struct Limit {
  uint32_t resource = 0;
  uint64_t soft = 0;
  uint64_t hard = 0;

  bool operator==(const Limit&) const = default;

  template <class V>
  void fields(V& v) {
    v(1, "resource", resource);
    v(2, "soft", soft);
    v(3, "hard", hard);
  }
};

// What a job has changed on the controlling terminal of the command that started it.
struct TerminalChanges {
  Bytes modes;         // The kernel's struct termios2; empty if the job has left the modes alone.
  int foreground = 0;  // A process group of the job's that has taken the terminal, or 0.

  template <class V>
  void fields(V& v) {
    v(1, "modes", modes);
    v(2, "foreground", foreground);
  }
};

// A CPU that an earlier run had and this run lacks, and the CPU that takes its place.
struct MovedCpu {
  uint32_t from = 0;
  uint32_t to = 0;

  bool operator==(const MovedCpu&) const = default;

  template <class V>
  void fields(V& v) {
    v(1, "from", from);
    v(2, "to", to);
  }
};

// What this run got from its caller. Whatever differs from it, the job has set itself.
struct Inheritance {
  Vector<InheritedFile> files;
  Vector<Limit> limits;
  Vector<uint32_t> cpus;
  int nice = 0;
  Vector<MovedCpu> moved_cpus;  // In order of `from`.
  int scheduling_policy = 0;
  int scheduling_priority = 0;
  MemoryPolicy memory_policy;
  String oom_score_adj;  // These two as /proc shows them.
  String coredump_filter;
  int64_t monotonic_offset = 0;  // Of the time namespace that `run_started` was read in.
  Isolation isolation;           // For a job without a keeper. Otherwise the keeper's counts.

  template <class V>
  void fields(V& v) {
    v(1, "files", files);
    v(2, "limits", limits);
    v(3, "cpus", cpus);
    v(4, "nice", nice);
    v(5, "moved_cpus", moved_cpus);
    v(6, "scheduling_policy", scheduling_policy);
    v(7, "scheduling_priority", scheduling_priority);
    v(8, "memory_policy", memory_policy);
    v(9, "oom_score_adj", oom_score_adj);
    v(10, "coredump_filter", coredump_filter);
    v(11, "monotonic_offset", monotonic_offset);
    v(12, "isolation", isolation);
  }
};

struct JobContext {
  Origin origin;
  Vector<Option> options;  // Those that carry over to the next run.
  Settings settings;
  String image;      // Absolute. Where checkpoints go.
  String directory;  // Absolute. The starting directory, or what has taken its place.
  String scheduler_job;
  uint32_t restart_count = 0;
  int64_t run_started = 0;  // CLOCK_MONOTONIC, as the job sees it.
  Inheritance inherited;
  Bytes terminal_modes;  // At the start of this run; empty unless it began in the foreground.
  TerminalChanges terminal_changes;  // As of the last checkpoint.
  String runtime_library;            // What exec preloads; empty in a linked program on its own.
  uint64_t supervisor = 0;           // Names the supervisor's socket; 0 if there is none.
  // For the scheduler's commands. The job's own environment is that of its first run.
  Vector<String> scheduler_environment;
  // The directory of the journal's epoch at the start of this run, or in an image that of the epoch
  // which begins with it. Empty if there is none.
  String journal;
  // These are explained in ckpt/state/files/moved_directories.h.
  uint64_t directory_inode = 0;
  bool is_foreign_directory = false;  // It has taken the old one's place, but is not that one.
  Vector<String> former_directories;
  String temporary_directory;  // Where $TMPDIR leads. Empty if the job was started without one.
  String temporary_link;       // The link that the job has as $TMPDIR, if it has one.
  Vector<String> former_temporary_directories;
  int lock_descriptor = -1;  // In the supervisor and the keeper only, so not a field.

  template <class V>
  void fields(V& v) {
    v(1, "origin", origin);
    v(2, "options", options);
    v(3, "settings", settings);
    v(4, "image", image);
    v(5, "directory", directory);
    v(6, "scheduler_job", scheduler_job);
    v(7, "restart_count", restart_count);
    v(8, "run_started", run_started);
    v(9, "inherited", inherited);
    v(10, "runtime_library", runtime_library);
    v(11, "supervisor", supervisor);
    v(12, "scheduler_environment", scheduler_environment);
    v(20, "terminal_modes", terminal_modes);
    v(21, "terminal_changes", terminal_changes);
    v(30, "journal", journal);
    v(31, "directory_inode", directory_inode);
    v(32, "is_foreign_directory", is_foreign_directory);
    v(33, "former_directories", former_directories);
    v(34, "temporary_directory", temporary_directory);
    v(35, "temporary_link", temporary_link);
    v(36, "former_temporary_directories", former_temporary_directories);
  }
};

// How a run was asked for.
struct Invocation {
  Launcher launcher = Launcher::kLinkedProgram;
  Vector<Option> options;  // From the environment, then from the command line.
  Environment environment = nullptr;
};

// For a job that starts from the beginning. `default_image` may be relative.
Result<JobContext> new_context(const Invocation& invocation, Vector<String> command,
                               Text default_image);

// For a job that resumes from the image at `image_path`: the restarter's options win over the saved
// ones, the restart is counted, and the directory moves if it must.
Result<JobContext> resumed_context(const Invocation& invocation, const JobContext& saved,
                                   Text image_path);

// Opens --stdout and --stderr onto descriptors 1 and 2 of the calling process, at a first start,
// and so makes them the job's own files. The contexts above already leave them out of `inherited`.
Status redirect_streams(const Settings& settings);

}  // namespace cr
