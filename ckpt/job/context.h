// JobContext describes a job: its identity, its settings, and what it inherited from the process
// that started it. The context is stored in the image, and each restart gives the job a new one.
#pragma once

#include "ckpt/job/settings.h"
#include "ckpt/proc/isolation.h"
#include "ckpt/proc/memory_policy.h"

namespace cr {

// The job's program, or a file named on its command line. `ckpt run` refuses to resume the job once
// such a file has been edited, except with --allow or at a requeue; see cli/launch/inputs.cc.
struct Input {
  String path;
  uint64_t size = 0;
  uint64_t hash = 0;    // Of the content. For a large file, of samples and the modification time.
  bool edited = false;  // A requeued run has found the file edited, and has resumed anyway.

  template <class V>
  void fields(V& v) {
    v(1, "path", path);
    v(2, "size", size);
    v(3, "hash", hash);
    v(4, "edited", edited);
  }
};

// How the job was first started. Every restart keeps this record.
struct Origin {
  Vector<String> command;
  int64_t started_at = 0;            // CLOCK_REALTIME.
  CpuLevel cpu = CpuLevel::kNative;  // The --cpu level, which no restart can change.
  Vector<Input> inputs;              // The program is first.
  bool leads_group = false;          // Without ckpt, the program would have led its process group.
  // The command line, with the paths under the job's directory made relative to it.
  Vector<String> relative_command;
  // A random number that tells this job's journal and files from those of other jobs.
  uint64_t id = 0;
  String container;  // The image of the Apptainer or Singularity container, if the job is in one.
  Vector<String> variables;  // See user_variables.h.

  template <class V>
  void fields(V& v) {
    v(1, "command", command);
    v(2, "started_at", started_at);
    v(3, "cpu", cpu);
    v(4, "inputs", inputs);
    v(5, "relative_command", relative_command);
    v(20, "leads_group", leads_group);
    v(30, "id", id);
    v(31, "container", container);
    v(32, "variables", variables);
  }
};

// A descriptor that the job was started or restarted with.
struct InheritedFile {
  int number = 0;
  uint64_t device = 0;
  uint64_t inode = 0;
  int access_mode = 0;
  // If not 0, a value set with F_SETSIG that tells this open file description from the job's own
  // opens of the same file.
  int mark = 0;

  template <class V>
  void fields(V& v) {
    v(1, "number", number);
    v(2, "device", device);
    v(3, "inode", inode);
    v(4, "access_mode", access_mode);
    v(5, "mark", mark);
  }
};

// A resource limit, as prlimit() takes it.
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
  Bytes modes;  // The kernel's struct termios2; empty if the job has left the modes alone.
  // The job's process group that has become the terminal's foreground group, or 0.
  int foreground = 0;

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

// What this run of the job inherited from the process that started it. Any state that differs from
// this record was set by the job itself.
struct Inheritance {
  Vector<InheritedFile> files;
  Vector<Limit> limits;
  Vector<uint32_t> cpus;  // The CPUs in the affinity mask, sorted.
  int nice = 0;
  Vector<MovedCpu> moved_cpus;  // In order of `from`.
  int scheduling_policy = 0;
  int scheduling_priority = 0;
  MemoryPolicy memory_policy;
  String oom_score_adj;  // This and the next field are the text that /proc shows.
  String coredump_filter;
  // The CLOCK_MONOTONIC offset of the time namespace in which `run_started` was read.
  int64_t monotonic_offset = 0;
  // Used only for a job without a keeper. Otherwise the job is compared with its keeper.
  Isolation isolation;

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

// In a job that spans nodes, the processes of each node are a job of their own to most of ckpt,
// with a supervisor, a journal and an image. That is a part; see docs/nodes.md.
struct Part {
  uint32_t index = 0;  // Part 0 is the head, which runs the user's command.
  uint32_t count = 1;
  String head_image;  // Set in the other parts. It is the image that the user knows.

  template <class V>
  void fields(V& v) {
    v(1, "index", index);
    v(2, "count", count);
    v(3, "head_image", head_image);
  }
};

struct JobContext {
  Origin origin;
  Vector<Option> options;  // The options that carry over to the next run.
  Settings settings;
  String image;  // The absolute path to which checkpoints go.
  // The absolute path of the starting directory, or of the directory that has replaced it.
  String directory;
  // The result of scheduler_job() in scheduler.h.
  String scheduler_job;
  uint32_t restart_count = 0;
  int64_t run_started = 0;  // CLOCK_MONOTONIC, as the job sees it.
  Inheritance inherited;
  // The terminal's modes at the start of this run. Empty unless the run began in the foreground.
  Bytes terminal_modes;
  TerminalChanges terminal_changes;  // As of the last checkpoint.
  // The library that the exec wrappers preload. Empty in a linked program without a supervisor.
  String runtime_library;
  uint64_t supervisor = 0;  // The nonce of the supervisor's socket, or 0 if there is none.
  // The environment for the scheduler's commands. The job's own environment cannot serve, because
  // it dates from the first run.
  Vector<String> scheduler_environment;
  // The directory of the journal's epoch at the start of this run. In an image, it is the directory
  // of the epoch that begins with that image. Empty if there is no journal.
  String journal;
  // The next six fields serve to follow directories that have moved; see
  // ckpt/state/paths/moved_directories.h.
  uint64_t directory_inode = 0;
  // The job has resumed in another directory, and nothing shows that this is the old directory
  // under a new name. Its files may belong to someone else.
  bool is_foreign_directory = false;
  Vector<String> former_directories;
  String temporary_directory;  // Where $TMPDIR leads. Empty if the job was started without one.
  String temporary_link;       // The link that the job has as $TMPDIR, if it has one.
  Vector<String> former_temporary_directories;
  uint64_t claim = 0;  // The nonce of this run's claim on the image, or 0; see claim.h.
  Part part;
  // The image's lock, and the CLOCK_BOOTTIME at which it was taken. Only the supervisor and the
  // keeper need these, so they are not among the encoded fields.
  int lock_descriptor = -1;
  int64_t claimed_at = 0;
  // In a part, a socket that becomes readable when the supervisor must end the job. Not encoded.
  int agent_descriptor = -1;

  bool spans_nodes() const { return part.count > 1; }
  const String& head_image() const { return part.index == 0 ? image : part.head_image; }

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
    v(37, "claim", claim);
    v(38, "part", part);
  }
};

// The options and the environment with which a run was started.
struct Invocation {
  Launcher launcher = Launcher::kLinkedProgram;
  Vector<Option> options;  // From the environment, then from the command line.
  Environment environment = nullptr;
  uint64_t claim = 0;          // As in JobContext.
  bool is_image_kept = false;  // The image to resume is known to be an older one of --keep.
};

// Makes the context of a job that starts from the beginning. `default_image` may be relative.
Result<JobContext> new_context(const Invocation& invocation, Vector<String> command,
                               Text default_image);

// Makes the context of a job that resumes from the image at `image_path`. The options of
// `invocation` override the saved ones, except for --cpu, and the restart count rises. The current
// directory becomes the job's directory if --here is given or the saved directory is gone.
Result<JobContext> resumed_context(const Invocation& invocation, const JobContext& saved,
                                   Text image_path);

// At a first start, opens the files of --stdout and --stderr as descriptors 1 and 2 of the calling
// process. The two functions above leave those descriptors out of `inherited`, so they count as the
// job's own files.
Status redirect_streams(const Settings& settings);

}  // namespace cr
