#include "ckpt/job/settings.h"

#include <bit>

#include "ckpt/job/htcondor.h"
#include "ckpt/job/option_values.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

// A colon or a comma ends a glob, except within brackets or braces or after a backslash.
Text take_glob(Text& rest) {
  size_t length = 0;
  for (int depth = 0; length < rest.size(); length++) {
    const char letter = rest[length];
    if (depth == 0 && (letter == ':' || letter == ',')) break;
    if (letter == '[' || letter == '{') depth++;
    if ((letter == ']' || letter == '}') && depth > 0) depth--;
    if (letter == '\\' && length + 1 < rest.size()) length++;
  }
  const Text glob(rest.data(), length);
  rest.remove_prefix(std::min(length + 1, rest.size()));
  return glob;
}

Settings default_settings(Launcher launcher, Environment environment) {
  Settings settings{.evict_on = signal_bit(SIGTERM) | signal_bit(SIGUSR1),
                    .save_on = signal_bit(SIGUSR2),
                    .keep = 1};
  settings.periodic_saves_exit = CondorJob(environment).restarts_after_checkpoint();
  if (launcher == Launcher::kCommand) {
    settings.every = kEveryAuto;
    settings.log = LogLevel::kInfo;
  } else if (!find_variable(environment, "SLURM_JOB_ID")) {
    // Condor's checkpoint library evicted a job with SIGTSTP, but Slurm uses that signal to suspend
    // a job.
    settings.evict_on |= signal_bit(SIGTSTP);
  }
  return settings;
}

}  // namespace

std::optional<Text> find_variable(Environment environment, Text name) {
  for (; environment != nullptr && *environment != nullptr; environment++) {
    Text entry = *environment;
    if (entry.size() > name.size() && entry[name.size()] == '=' && entry.starts_with(name)) {
      entry.remove_prefix(name.size() + 1);
      return entry;
    }
  }
  return std::nullopt;
}

String variable_for(Text option_name) {
  String variable = "CKPT_";
  for (char letter : option_name) {
    variable += letter == '-' ? '_' : static_cast<char>(letter - 'a' + 'A');
  }
  return variable;
}

Vector<Option> options_from_environment(Environment environment) {
  Vector<Option> options;
  for (const OptionSpec& spec : option_specs()) {
    Text rest = find_variable(environment, variable_for(spec.name)).value_or("");
    while (!rest.empty()) {
      const Text value = spec.is_list ? take_glob(rest) : std::exchange(rest, {});
      if (!value.empty()) options.push_back({String(spec.name), String(value)});
    }
  }
  return options;
}

Status apply_option(Settings& settings, const Option& option) {
  const OptionSpec* spec = find_option(option.name);
  if (spec == nullptr) return failure("there is no option ", quote(option.name));
  const Status applied = spec->apply(settings, option.value);
  if (applied.ok()) return {};
  return failure("--", spec->name, " (", variable_for(spec->name), ") cannot be ",
                 quote(option.value), ": ", applied.error().message);
}

Result<Settings> parse_settings(std::span<const Option> options, Launcher launcher,
                                Environment environment) {
  Settings settings = default_settings(launcher, environment);
  for (const Option& option : options) CR_TRY(apply_option(settings, option));
  return settings;
}

Status check_agreement(std::span<const Option> options) {
  SignalSet evict_on = 0;
  SignalSet save_on = 0;
  for (const Option& option : options) {
    if (option.name == "evict-on") evict_on = parse_triggers(option.value).value_or(0);
    if (option.name == "save-on") save_on = parse_triggers(option.value).value_or(0);
  }
  if ((evict_on & save_on) == 0) return {};
  return failure(signal_name(std::countr_zero(evict_on & save_on) + 1),
                 " is in both --evict-on and --save-on; take it out of one");
}

void apply_diagnostics(const Settings& settings) {
  set_log_level(settings.log);
  set_forced(settings.force);
}

}  // namespace cr
