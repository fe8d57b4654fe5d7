#include "cli/subcommand.h"

#include <unistd.h>

#include <climits>

#include "cli/analysis/saved_job.h"

namespace cr {

std::vector<Parameter> job_parameters(Parameter last) {
  std::vector<Parameter> parameters;
  for (const OptionSpec& spec : option_specs()) {
    parameters.push_back(
        {spec.value_name.empty() ? Parameter::Form::kFlag : Parameter::Form::kValue,
         std::string(spec.name), std::string(spec.help), std::string(spec.value_name)});
  }
  parameters.push_back(std::move(last));
  return parameters;
}

Result<SavedJob> open_chosen_part(const Arguments& arguments, const std::string& name) {
  const std::string& path = arguments.last(name);
  return arguments.has("rank") ? SavedJob::open_rank(path, arguments.last("rank"))
                               : SavedJob::open(path);
}

Result<int> parse_process_id(Text word) {
  const std::optional<uint64_t> number = parse_unsigned(trim(word));
  if (!number || *number == 0 || *number > INT_MAX) {
    return failure(quote(word), " is not a process id; give the number of the ",
                   "job, or of the command that started it");
  }
  return static_cast<int>(*number);
}

Invocation invocation_of(const Arguments& arguments) {
  Invocation invocation{Launcher::kCommand, options_from_environment(environ), environ};
  for (const auto& [name, values] : arguments.values) {
    if (find_option(name) == nullptr) continue;
    for (const std::string& value : values)
      invocation.options.push_back({String(name), String(value)});
  }
  return invocation;
}

}  // namespace cr
