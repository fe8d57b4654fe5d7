// The table of a job's options, with the function that parses each. The command line, the CKPT_
// variables and the help are all derived from this table.
#include <algorithm>

#include "ckpt/image/io/kept_images.h"
#include "ckpt/job/option_values.h"
#include "ckpt/job/settings.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

constexpr Text kDurations = "give a duration such as 90, 0.5s, 10m, 1h30m or 01:30:00";

// The index of `value` among the space-separated `words`, ignoring case.
std::optional<int> position_among(Text words, Text value) {
  const String wanted = lower_case(trim(value));
  for (int position = 0; !words.empty(); position++) {
    if (take_word(words) == wanted) return position;
  }
  return std::nullopt;
}

template <bool Settings::*flag>
Status set_flag(Settings& settings, Text value) {
  const bool on = value.empty() || position_among("1 on yes true", value);
  if (!on && !position_among("0 off no false", value)) return failure("give 1 or 0");
  settings.*flag = on;
  return {};
}

template <String Settings::*path>
Status set_path(Settings& settings, Text value) {
  const Text name = base_name(value);
  if (name.empty() || name == "." || name == "..") return failure("give the name of a file");
  settings.*path = value;
  return {};
}

// A name for the stream itself, such as /dev/stdout, means that the stream is not redirected.
template <String Settings::*path, int number>
Status set_stream(Settings& settings, Text value) {
  const bool is_itself = value == (number == 1 ? "/dev/stdout" : "/dev/stderr") || value == "-" ||
                         value == cat("/dev/fd/", number) || value == cat("/proc/self/fd/", number);
  if (!is_itself) return set_path<path>(settings, value);
  (settings.*path).clear();
  return {};
}

template <Vector<String> Settings::*globs>
Status add_glob(Settings& settings, Text value) {
  if (value.empty()) return failure("give a name or a pattern, such as 'out/*.dat'");
  (settings.*globs).emplace_back(value);
  return {};
}

template <SignalSet Settings::*chosen, SignalSet Settings::*other>
Status set_triggers(Settings& settings, Text value) {
  CR_ASSIGN(settings.*chosen, parse_triggers(value));
  settings.*other &= ~(settings.*chosen);
  return {};
}

std::optional<int64_t> duration_or_never(Text value) {
  if (position_among("never none off", value)) return kNever;
  const std::optional<int64_t> duration = parse_duration(value);
  return duration == 0 ? std::nullopt : duration;
}

Status set_every(Settings& settings, Text value) {
  const auto every = position_among("auto", value) ? kEveryAuto : duration_or_never(value);
  if (!every) return failure(kDurations, ", or auto or never");
  settings.every = *every;
  return {};
}

Status set_stop_after(Settings& settings, Text value) {
  const std::optional<int64_t> duration = duration_or_never(value);
  if (!duration) return failure(kDurations, ", or never");
  settings.stop_after = *duration;
  return {};
}

Status set_exit_code(Settings& settings, Text value) {
  const std::optional<uint64_t> code = parse_unsigned(trim(value));
  if (!code || *code > 255) return failure("give a number from 0 to 255");
  settings.exit_code = static_cast<int>(*code);
  return {};
}

Status set_keep(Settings& settings, Text value) {
  const uint64_t count = parse_unsigned(trim(value)).value_or(0);
  if (count < 1 || count > storage::kMaxKeptImages)
    return failure("give a number from 1 to ", storage::kMaxKeptImages);
  settings.keep = static_cast<uint32_t>(count);
  return {};
}

Status set_compression(Settings& settings, Text value) {
  const uint64_t level = parse_unsigned(trim(value)).value_or(0);
  if (position_among("auto", value)) {
    settings.compression = kCompressionAuto;
  } else if (position_among("none", value)) {
    settings.compression = kCompressionNone;
  } else if (level >= 1 && level <= 19) {
    settings.compression = static_cast<int>(level);
  } else {
    return failure("give auto, none or a zstd level from 1 to 19");
  }
  return {};
}

// Parses an enumeration of three values, whose names are `first`, `second` and `third`.
template <class Enum>
Status choose(Enum& chosen, Text value, Text first, Text second, Text third) {
  const std::optional<int> position = position_among(cat(first, ' ', second, ' ', third), value);
  if (!position) return failure("give ", first, ", ", second, " or ", third);
  chosen = static_cast<Enum>(*position);
  return {};
}

Status set_cpu(Settings& settings, Text value) {
  return choose(settings.cpu, value, "native", "x86-64-v2", "x86-64-v3");
}

Status set_ids(Settings& settings, Text value) {
  return choose(settings.ids, value, "auto", "keep", "new");
}

Status set_log(Settings& settings, Text value) {
  return choose(settings.log, value, "quiet", "info", "debug");
}

Status add_allowed(Settings& settings, Text value) {
  Allowed& allow = settings.allow;
  bool* const flags[] = {&allow.cpu, &allow.files, &allow.program, &allow.owner};
  if (position_among("none", value)) {
    allow = {};
    return {};
  }
  do {
    const auto position = position_among("cpu files program owner", take_until(value, ','));
    if (!position) return failure("give any of cpu, files, program and owner, with commas between");
    *flags[*position] = true;
  } while (!value.empty());
  return {};
}

Status set_force(Settings& settings, Text value) {
  for (Text names = value; !names.empty();) {
    const Text name = take_until(names, ',');
    if (name.empty() || index_of_switch(name) < std::size(kForcedSwitches)) continue;
    return failure(quote(name), " is not one of the switches for ckpt's own tests; leave it out");
  }
  settings.force = value;
  return {};
}

constexpr bool kCarried = true, kNotCarried = false, kList = true, kSingle = false;

constexpr OptionSpec kOptions[] = {
    {"image", "PATH", "Where the image goes", kNotCarried, kSingle, set_path<&Settings::image>},
    {"every", "DURATION", "Save periodically: 90, 10m, 1h30m, never or auto (default: about 10m)",
     kCarried, kSingle, set_every},
    {"keep", "N", "Keep the last N checkpoints, as IMAGE, IMAGE.1 and so on (default: 1)", kCarried,
     kSingle, set_keep},
    {"stop-after", "DURATION", "Save and exit after each run of this length, or never", kCarried,
     kSingle, set_stop_after},
    {"evict-on", "SIGNALS", "Save and exit on these signals (default: TERM,USR1)", kCarried,
     kSingle, set_triggers<&Settings::evict_on, &Settings::save_on>},
    {"save-on", "SIGNALS", "Save and go on at these signals (default: USR2)", kCarried, kSingle,
     set_triggers<&Settings::save_on, &Settings::evict_on>},
    {"requeue", "", "After an eviction, have Slurm queue the job again", kCarried, kSingle,
     set_flag<&Settings::requeue>},
    {"no-early-eviction", "", "With --requeue, do not watch the time limit and the grace time",
     kCarried, kSingle, set_flag<&Settings::no_early_eviction>},
    {"io-uring", "", "Let the job use io_uring; it cannot be saved while it holds one", kCarried,
     kSingle, set_flag<&Settings::io_uring>},
    {"exit-code", "N", "Exit status after an eviction (default: 85)", kCarried, kSingle,
     set_exit_code},
    {"stdout", "FILE", "Send standard output to a file of the job's own", kCarried, kSingle,
     set_stream<&Settings::stdout_file, 1>},
    {"stderr", "FILE", "Send standard error to a file of the job's own", kCarried, kSingle,
     set_stream<&Settings::stderr_file, 2>},
    {"own", "GLOB", "These files travel in the image, open or not; may be repeated", kCarried,
     kList, add_glob<&Settings::own>},
    {"shared", "GLOB", "These files are never altered by a restart; may be repeated", kCarried,
     kList, add_glob<&Settings::shared>},
    {"no-journal", "", "Keep no journal: only open files go back in time after a crash", kCarried,
     kSingle, set_flag<&Settings::no_journal>},
    {"here", "", "The job's files are now under the current directory", kNotCarried, kSingle,
     set_flag<&Settings::here>},
    {"compression", "LEVEL", "auto (the default), none, or a zstd level from 1 to 19", kCarried,
     kSingle, set_compression},
    {"cpu", "LEVEL", "At first start: native (the default), x86-64-v2 or x86-64-v3", kNotCarried,
     kSingle, set_cpu},
    {"ids", "POLICY", "Process ids at restart: auto (the default), keep or new", kCarried, kSingle,
     set_ids},
    {"no-pid-cycling", "", "Where namespaces are forbidden, refuse a job that needs its old ids",
     kNotCarried, kSingle, set_flag<&Settings::no_pid_cycling>},
    {"no-trace", "", "Let static programs run at full speed, and unprotected", kCarried, kSingle,
     set_flag<&Settings::no_trace>},
    {"allow", "LIST", "Go on despite these refusals: cpu,files,program,owner", kNotCarried, kSingle,
     add_allowed},
    {"fresh", "", "Start from the beginning even if there is an image", kNotCarried, kSingle,
     set_flag<&Settings::fresh>},
    {"once", "", "Do not run the line again once it has finished", kNotCarried, kSingle,
     set_flag<&Settings::once>},
    {"log", "LEVEL", "quiet, info (the default) or debug", kCarried, kSingle, set_log},
    {"trial", "1", "", kCarried, kSingle, set_flag<&Settings::is_trial>},
    {"force", "LIST", "", kNotCarried, kSingle, set_force},
};

}  // namespace

std::span<const OptionSpec> option_specs() { return kOptions; }

const OptionSpec* find_option(Text name) {
  const auto* found = std::ranges::find(kOptions, name, &OptionSpec::name);
  return found == std::end(kOptions) ? nullptr : found;
}

}  // namespace cr
