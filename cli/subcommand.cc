#include "cli/subcommand.h"

#include <unistd.h>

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
