// The options of a job. An Option is the text that the user gave, on the command line or in a CKPT_
// variable, and Settings holds the parsed values.
#pragma once

#include "ckpt/image/write/writer.h"
#include "ckpt/sys/log.h"
#include "ckpt/sys/signals.h"

namespace cr {

// An option as the user gave it, such as {"evict-on", "TERM,USR1"}.
struct Option {
  String name;
  String value;

  template <class V>
  void fields(V& v) {
    v(1, "name", name);
    v(2, "value", value);
  }
};

// What has started the run: a linked program by itself, or the `ckpt` command. Some defaults
// differ.
enum class Launcher : uint8_t { kLinkedProgram, kCommand };
// The values of --cpu: all of the host's instruction sets, x86-64-v2 or x86-64-v3.
enum class CpuLevel : uint8_t { kNative, kV2, kV3 };
// The values of --ids, which says whether a resumed job gets its old process and thread ids.
enum class IdPolicy : uint8_t { kAuto, kKeep, kNew };

// Special values of Settings::every. Settings::stop_after may be kNever too.
inline constexpr int64_t kNever = 0;
inline constexpr int64_t kEveryAuto = -1;

// The refusals that --allow overrides.
struct Allowed {
  bool cpu = false;    // The CPU lacks something that the job may be using.
  bool files = false;  // A file is missing, has changed, is locked, or cannot be taken back.
  // The program or an input has been edited, or another program resumes the image.
  bool program = false;
  bool owner = false;  // The image may have been written by another user.

  template <class V>
  void fields(V& v) {
    v(1, "cpu", cpu);
    v(2, "files", files);
    v(3, "program", program);
    v(4, "owner", owner);
  }
};

// Most fields are the option of the same name, which option_table.cc describes. Durations are in
// nanoseconds. Paths and globs are as given, but a JobContext makes most of those under the job's
// directory relative.
struct Settings {
  String image;
  int64_t every = kNever;
  int64_t stop_after = kNever;
  SignalSet evict_on = 0;
  SignalSet save_on = 0;
  bool requeue = false;
  bool no_early_eviction = false;
  int exit_code = kExitEvicted;
  String stdout_file;
  String stderr_file;
  Vector<String> own;
  Vector<String> shared;
  bool no_journal = false;
  bool here = false;  // The job's files are now under the current directory.
  int compression = kCompressionAuto;
  CpuLevel cpu = CpuLevel::kNative;
  IdPolicy ids = IdPolicy::kAuto;
  bool no_pid_cycling = false;
  bool no_trace = false;
  Allowed allow;
  bool fresh = false;
  bool once = false;
  // 0 in an image whose runtime is too old to keep several checkpoints.
  uint32_t keep = 0;
  // The job runs for `ckpt try`, so its journal goes back to its start and outlasts it.
  bool is_trial = false;
  bool io_uring = false;
  LogLevel log = LogLevel::kQuiet;
  // Each periodic save is an eviction. This is not an option, but is set under HTCondor, which
  // transfers an image only when the job exits.
  bool periodic_saves_exit = false;
  String force;  // See ckpt/sys/forced.h.

  // For how many of the last checkpoints the journal can take the job's files back.
  uint32_t checkpoints_in_journal() const { return is_trial ? UINT32_MAX : std::max(keep, 1U); }

  template <class V>
  void fields(V& v) {
    v(1, "image", image);
    v(2, "every", every);
    v(3, "stop_after", stop_after);
    v(4, "evict_on", evict_on);
    v(5, "save_on", save_on);
    v(6, "requeue", requeue);
    v(7, "exit_code", exit_code);
    v(8, "stdout", stdout_file);
    v(9, "stderr", stderr_file);
    v(10, "own", own);
    v(11, "shared", shared);
    v(12, "here", here);
    v(13, "compression", compression);
    v(14, "cpu", cpu);
    v(15, "ids", ids);
    v(16, "allow", allow);
    v(17, "fresh", fresh);
    v(18, "log", log);
    v(19, "periodic_saves_exit", periodic_saves_exit);
    v(20, "force", force);
    v(30, "io_uring", io_uring);
    v(31, "no_journal", no_journal);
    v(32, "no_early_eviction", no_early_eviction);
    v(33, "once", once);
    v(34, "keep", keep);
    v(35, "is_trial", is_trial);
    v(36, "no_pid_cycling", no_pid_cycling);
    v(37, "no_trace", no_trace);
  }
};

// An array like `environ`. It is passed explicitly, because the runtime starts before libc has set
// `environ`.
using Environment = const char* const*;
std::optional<Text> find_variable(Environment environment, Text name);

// A row of the table in option_table.cc.
struct OptionSpec {
  Text name;
  Text value_name;  // Empty for a flag.
  Text help;        // Empty for an option that is only for tests or for ckpt itself.
  // Whether the option is stored in the image and applies again after a restart.
  bool carries_over = false;
  bool is_list = false;  // Its CKPT_ variable may hold several globs, between colons or commas.
  // Parses `value` into `settings`. The error's message says which values are valid.
  Status (*apply)(Settings& settings, Text value) = nullptr;
};

std::span<const OptionSpec> option_specs();
const OptionSpec* find_option(Text name);

// Such as CKPT_EVICT_ON for evict-on.
String variable_for(Text option_name);
// The options that are given by CKPT_ variables.
Vector<Option> options_from_environment(Environment environment);

Status apply_option(Settings& settings, const Option& option);

// Later options replace earlier ones of the same name; --own, --shared and --allow add up.
Result<Settings> parse_settings(std::span<const Option> options, Launcher launcher,
                                Environment environment);

// Refuses an invocation that names the same signal in --evict-on and in --save-on.
Status check_agreement(std::span<const Option> options);

// Puts the log level and the switches of CKPT_FORCE into effect in this process.
void apply_diagnostics(const Settings& settings);

}  // namespace cr
