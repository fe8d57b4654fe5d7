// The interface between main.cc and the subcommands. A subcommand describes its parameters as data,
// and main.cc has CLI11 parse them and print the help.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ckpt/job/context.h"

namespace cr {

struct Parameter {
  enum class Form : uint8_t {
    kFlag,
    kValue,       // May be repeated.
    kPositional,  // Required.
    kOneOrMore,   // Positional.
    kAnyNumber,   // Positional.
    kRest,        // A command line, taken as it is.
  };

  Form form;
  std::string name;             // "json" for --json, or "IMAGE".
  std::string help;             // If it is empty, --help leaves the parameter out.
  std::string value_name = {};  // What --help calls the value, such as "FILE".
  char letter = 0;              // For a short option.

  bool is_positional() const { return form != Form::kFlag && form != Form::kValue; }
};

// The values that the user gave, by parameter name. A flag has one empty value.
struct Arguments {
  std::map<std::string, std::vector<std::string>> values;

  bool has(const std::string& name) const { return values.contains(name); }
  const std::string& last(const std::string& name) const { return values.at(name).back(); }
  std::vector<std::string> all(const std::string& name) const {
    return has(name) ? values.at(name) : std::vector<std::string>();
  }
};

struct Subcommand {
  std::string name;
  std::string summary;
  std::string examples;
  std::vector<Parameter> parameters;
  // Runs the subcommand, and returns the exit status. main() prints an error, and exits with the
  // error's status.
  std::function<Result<int>(const Arguments&)> run;
};

// Each is defined in the file of its name, such as cli/run.cc.
Subcommand run_command();
Subcommand restart_command();
Subcommand attach_command();
Subcommand save_command();
Subcommand try_command();
Subcommand status_command();
Subcommand clean_command();
Subcommand inspect_command();
Subcommand verify_command();
Subcommand diff_command();
Subcommand core_command();
Subcommand compile_command();
Subcommand doctor_command();

// A parameter for each option of a job, followed by `last`.
std::vector<Parameter> job_parameters(Parameter last);

struct SavedJob;
// Opens the image that the parameter `name` gives, or the part of it that holds the --rank.
Result<SavedJob> open_chosen_part(const Arguments& arguments, const std::string& name);

Result<int> parse_process_id(Text word);

// Collects the job's options from the environment and from `arguments`.
Invocation invocation_of(const Arguments& arguments);

}  // namespace cr
