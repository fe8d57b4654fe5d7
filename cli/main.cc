// The ckpt command: finds the subcommand, has CLI11 read its arguments, and runs it.
#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>

#include "ckpt/sys/log.h"
#include "cli/agent.h"
#include "cli/mpi/remote_tasks.h"
#include "cli/mpi/srun_line.h"
#include "cli/subcommand.h"
#include "supervisor/tracer/injection.h"

// From cli/launch/injected_runtime.S.
extern "C" const uint8_t cr_injected_start[], cr_injected_end[];

namespace cr {
namespace {

using Words = std::vector<std::string>;
using Form = Parameter::Form;

constexpr const char* kGuide = R"(
Examples:
  ckpt try -- ./sim input.dat        find out whether a job can be saved
  ckpt run -- ./sim input.dat        start a job, or resume it if it has an image
  ckpt status                        list the jobs in and below this directory
  ckpt save --exit 4242              evict the job with this process id
  ckpt restart IMAGE                 resume an image

'ckpt COMMAND --help' says more.

Exit status: the job's own; 85 evicted, with the image on disk; 86 this host cannot resume the
image; 125 ckpt failed or refused; 126 the program cannot be run; 127 it was not found.
)";

void print_overview(const std::vector<Subcommand>& subcommands) {
  std::puts("Checkpoint and restart for Linux jobs, without root.\n");
  std::puts("Usage: ckpt COMMAND [OPTIONS] ...\n       ckpt --help | --version\n\nCommands:");
  for (const Subcommand& subcommand : subcommands) {
    std::printf("  %-10s %s\n", subcommand.name.c_str(), subcommand.summary.c_str());
  }
  std::fputs(kGuide, stdout);
}

CLI::Option* declare(CLI::App& parser, const Parameter& parameter) {
  if (parameter.is_positional()) {
    CLI::Option* positional = parser.add_option(parameter.name)->option_text(" ");
    positional->required(parameter.form != Form::kAnyNumber);
    return parameter.form == Form::kPositional ? positional
                                               : positional->expected(1, -1)->allow_extra_args();
  }
  const std::string letter = parameter.letter != 0 ? std::string{'-', parameter.letter, ','} : "";
  const std::string names = letter + "--" + parameter.name;
  if (parameter.form == Form::kFlag) return parser.add_flag(names)->disable_flag_override();
  return parser.add_option(names)->type_name(parameter.value_name)->take_all();
}

void print_help(const Subcommand& subcommand) {
  CLI::App parser(subcommand.summary, "ckpt " + subcommand.name);
  for (const Parameter& parameter : subcommand.parameters) {
    if (!parameter.help.empty()) declare(parser, parameter)->description(parameter.help);
  }
  // CLI11's footer is not used, because newer versions reflow its lines.
  std::printf("%sExamples:\n%s", parser.help().c_str(), subcommand.examples.c_str());
}

// Removes the job's or the compiler's command line from the end of `words`, and returns it. CLI11
// must not see those words, because it would interpret some of them.
Words take_command_line(Words& words, const std::vector<Parameter>& parameters) {
  auto first = words.begin();
  while (first != words.end() && first->starts_with('-') && *first != "--") {
    const bool takes_value =
        std::any_of(parameters.begin(), parameters.end(), [&](const Parameter& parameter) {
          return parameter.form == Form::kValue && *first == "--" + parameter.name;
        });
    if (++first != words.end() && takes_value && *first != "--") ++first;
  }
  Words line(first != words.end() && *first == "--" ? first + 1 : first, words.end());
  words.erase(first, words.end());
  return line;
}

// Throws CLI11's errors.
Arguments parse(const Subcommand& subcommand, Words words) {
  CLI::App parser;
  Arguments arguments;
  std::map<std::string, CLI::Option*> options;
  const bool has_options =
      std::ranges::any_of(words, [](const std::string& word) { return word.starts_with('-'); });
  for (const Parameter& parameter : subcommand.parameters) {
    if (parameter.form == Form::kRest) {
      arguments.values[parameter.name] = take_command_line(words, subcommand.parameters);
    } else if (parameter.is_positional() || has_options) {
      // Options are declared only if any is given, because declaring them takes a noticeable part
      // of a small job's restart.
      options[parameter.name] = declare(parser, parameter);
    }
  }
  // CLI11 would take a path such as [a,b] for a list.
  const Form last = subcommand.parameters.back().form;
  for (std::string& word : words) {
    if ((last == Form::kOneOrMore || last == Form::kAnyNumber) && word.starts_with('[') &&
        word.ends_with(']'))
      word.insert(0, "./");
  }
  std::reverse(words.begin(), words.end());
  parser.parse(words);
  for (const auto& [name, line] : arguments.values) {
    if (line.empty()) throw CLI::RequiredError(name);
  }
  for (const auto& [name, option] : options) {
    if (option->count() == 0) continue;
    arguments.values[name] = option->get_expected_max() == 0 ? Words(1) : option->results();
  }
  return arguments;
}

Result<int> run_subcommand(const Subcommand& subcommand, const Words& words) {
  Arguments arguments;
  try {
    arguments = parse(subcommand, words);
  } catch (const CLI::CallForHelp&) {
    print_help(subcommand);
    return 0;
  } catch (const CLI::Error& error) {
    return failure(printable(error.what()), "; see 'ckpt ", subcommand.name, " --help'");
  }
  return subcommand.run(arguments);
}

Result<int> dispatch(Words words) {
  if (words.empty())
    return failure("give a command, such as run, restart or save; see 'ckpt --help'");
  if (words[0] == "help" && words.size() > 1) words = {words[1], "--help"};
  const std::string name = words[0];
  const std::vector<Subcommand> subcommands = {
      run_command(),    restart_command(), attach_command(),  save_command(),   try_command(),
      status_command(), clean_command(),   inspect_command(), verify_command(), diff_command(),
      core_command(),   compile_command(), doctor_command()};
  for (const Subcommand& subcommand : subcommands) {
    if (subcommand.name == name)
      return run_subcommand(subcommand, {words.begin() + 1, words.end()});
  }
  if (name == "--version" || name == "-V" || name == "version") {
    std::puts("ckpt " CKPT_VERSION);
  } else if (name == "--help" || name == "-h" || name == "help") {
    print_overview(subcommands);
  } else {
    return failure(quote(name), " is not a command; see 'ckpt --help', or run a program with ",
                   "'ckpt run -- PROGRAM'");
  }
  return 0;
}

// Runs the programs that ckpt itself starts for a job that spans nodes, and otherwise the user's
// command. Those programs have no options and no help.
Result<int> run_program(Text program, const Words& words) {
  const Vector<String> all(words.begin(), words.end());
  if (program == "srun") return run_srun(all);
  if (program == kRshName) return run_rsh(all);
  const Text name = all.empty() ? Text() : all[0];
  const std::span<const String> rest = std::span(all).subspan(all.empty() ? 0 : 1);
  if (name == kAgentCommand) return run_agent(rest);
  if (name == kTaskServerCommand) return run_task_server(rest);
  if (name == kSrunTaskCommand) return run_srun_task(rest);
  return dispatch(words);
}

// Opens /dev/null on each closed standard stream, so that ckpt's own files do not get those
// numbers. The descriptors close on exec, so a job still finds the streams closed.
void reserve_standard_streams() {
  for (int stream = 0; stream <= STDERR_FILENO; stream++) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR | O_CLOEXEC);
  }
}

}  // namespace
}  // namespace cr

int main(int argc, char** argv) try {
  cr::reserve_standard_streams();
  cr::set_injected_runtime({cr_injected_start, cr_injected_end});
  const cr::Result<int> status = cr::run_program(argc > 0 ? cr::base_name(argv[0]) : "",
                                                 {argv + std::min(argc, 1), argv + argc});
  if (status.ok()) return *status;
  cr::log_error(status.error());
  return status.error().exit_status;
} catch (const std::exception& error) {
  cr::die(error.what());
}
