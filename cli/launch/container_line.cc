#include "cli/launch/container_line.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "ckpt/job/settings.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/preload.h"
#include "cli/host/program.h"
#include "cli/report/shell_line.h"

namespace cr {
namespace {

constexpr Text kLettersWithValue = "BHoSW";
constexpr Text kOptionsWithValue =
    "add-caps app apply-cgroups authfile bind blkio-weight blkio-weight-device cdi-dirs cpu-shares "
    "cpus cpuset-cpus cpuset-mems cwd device dns docker-host drop-caps env env-file fusemount home "
    "hostname memory memory-reservation memory-swap mount netns-path network network-args no-mount "
    "overlay pem-path pids-limit pwd scratch security tmpdir workdir";

struct RefusedOption {
  Text name;
  char letter;
  Text reason;
  Text substitute = {};
};

constexpr Text kLosesFiles = "the files that the job writes in the container would not be saved";
constexpr RefusedOption kRefusedOptions[] = {
    {"writable-tmpfs", 0, kLosesFiles},
    {"compat", 0, kLosesFiles, "--containall"},
    {"writable", 'w', "ckpt cannot be mounted into a writable container"},
    {"fakeroot", 'f', "the job's owner would change"},
    {"net", 'n', "ckpt cannot reach a job in another network namespace"},
    {"netns-path", 0, "ckpt cannot reach a job in another network namespace"},
    {"sharens", 0, "the container would be shared with other jobs"},
};

bool takes_value(Text name) {
  return cat(' ', kOptionsWithValue, ' ').find(cat(' ', name, ' ')) != Text::npos;
}

// Reads the options that follow `exec` or `run`. A cluster such as -eB becomes -e and -B.
class OptionReader {
 public:
  explicit OptionReader(std::span<const String>& words) : words_(words) {}

  Vector<String> read() {
    while (!words_.empty() && words_[0].starts_with('-')) {
      const Text word = take();
      if (word == "--") break;
      word.starts_with("--") ? read_long(word) : read_letters(word.substr(1));
    }
    return std::move(kept_);
  }

  // An option that read() has left out of its result, or null.
  const RefusedOption* refused() const { return refused_; }

 private:
  Text take() {
    if (words_.empty()) return {};
    return std::exchange(words_, words_.subspan(1))[0];
  }

  bool refuse(const RefusedOption* option) {
    if (option == std::end(kRefusedOptions)) return false;
    refused_ = option;
    if (!option->substitute.empty()) kept_.emplace_back(option->substitute);
    return true;
  }

  void read_long(Text word) {
    Text value = word.substr(2);
    const Text name = take_until(value, '=');
    const bool has_next = takes_value(word.substr(2));
    const Text next = has_next ? take() : Text();
    if (value != "false" && refuse(std::ranges::find(kRefusedOptions, name, &RefusedOption::name)))
      return;
    kept_.emplace_back(word);
    if (has_next) kept_.emplace_back(next);
  }

  void read_letters(Text letters) {
    for (size_t i = 0; i < letters.size(); i++) {
      if (refuse(std::ranges::find(kRefusedOptions, letters[i], &RefusedOption::letter))) continue;
      kept_.push_back(cat('-', letters[i]));
      if (kLettersWithValue.find(letters[i]) == Text::npos) continue;
      Text value = i + 1 < letters.size() ? letters.substr(i + 1) : take();
      if (value.starts_with('=')) value.remove_prefix(1);
      kept_.emplace_back(value);
      return;
    }
  }

  std::span<const String>& words_;
  Vector<String> kept_;
  const RefusedOption* refused_ = nullptr;
};

// This process's own command line, up to where the job's `command` begins.
String line_before(const Vector<String>& command) {
  Vector<String> words;
  const String line = read_file("/proc/self/cmdline").value_or({});
  for (Text rest = line; !rest.empty();) words.emplace_back(take_until(rest, '\0'));
  words.resize(words.size() - std::min(words.size(), command.size()));
  return shell_line(words);
}

// Each of the launcher's options is also a variable.
Status check_variables() {
  for (const RefusedOption& option : kRefusedOptions) {
    for (const Text launcher : {"APPTAINER", "SINGULARITY"}) {
      const String variable = variable_for(option.name).replace(0, Text("CKPT").size(), launcher);
      const Text value = find_variable(environ, variable).value_or("");
      if (value.empty() || value == "0" || value == "false") continue;
      return failure("with ", variable, ", ", option.reason, "; unset that variable");
    }
  }
  return {};
}

bool is_image_file(const String& program) {
  constexpr Text kFirstLine = "#!/usr/bin/env run-singularity\n";
  const Result<String> path = find_program(program);
  const Result<Fd> file = path.ok() ? open_file(*path, O_RDONLY) : path.error();
  uint8_t start[kFirstLine.size()] = {};
  return file.ok() && read_at(file->get(), start, 0, *path).ok() && text_of(start) == kFirstLine;
}

String run_script(const Vector<String>& options) {
  Text app;
  for (size_t i = 0; i < options.size(); i++) {
    if (options[i] == "--app" && i + 1 < options.size()) app = options[i + 1];
    if (options[i].starts_with("--app=")) app = Text(options[i]).substr(Text("--app=").size());
  }
  return app.empty() ? "/.singularity.d/runscript" : cat("/scif/apps/", app, "/scif/runscript");
}

}  // namespace

bool starts_container(const Vector<String>& command) {
  return is_container_launcher(command[0]) || is_image_file(command[0]);
}

Result<ContainerLine> parse_container_line(Vector<String> command) {
  const String ckpt_line = line_before(command);
  if (!is_container_launcher(command[0])) {
    command[0] = find_program(command[0]).value_or(command[0]);
    command.insert(command.begin(),
                   {find_program("apptainer").ok() ? "apptainer" : "singularity", "run"});
  }
  CR_TRY(check_variables());
  size_t action = 1;
  while (action < command.size() && command[action].starts_with('-'))
    action += command[action] == "-c" || command[action] == "--config" ? 2 : 1;
  const String usage = cat("write:", ckpt_line, shell_line({command[0]}), " exec IMAGE PROGRAM");
  if (action >= command.size() || (command[action] != "exec" && command[action] != "run"))
    return failure("only a container's 'exec' and 'run' can be checkpointed; ", usage);

  const std::span<const String> all(command);
  std::span<const String> rest = all.subspan(action + 1);
  OptionReader reader(rest);
  ContainerLine line{.launcher = {all.begin(), all.subspan(action + 1).begin()},
                     .options = reader.read()};
  const bool runs_script = command[action] == "run";
  if (rest.size() < (runs_script ? 1U : 2U))
    return failure("the container's image or program is missing; ", usage);
  if (rest[0].starts_with("instance://"))
    return failure("a running instance is no part of the job, and cannot be saved; ", usage);
  if (!runs_script && rest[1].starts_with('-'))
    return failure(quote(rest[1]), " stands where the program should; options go before the image");
  if (const RefusedOption* refused = reader.refused()) {
    return failure("with --", refused->name, ", ", refused->reason, "; write:", ckpt_line,
                   shell_line(line.launcher), shell_line(line.options),
                   shell_line({rest.begin(), rest.end()}));
  }
  line.image = rest[0];
  line.words_after_image = rest.size() - 1;
  // A name with a colon may be an address, which only the launcher can look up.
  if (line.image.find(':') == String::npos) {
    if (const Result<FileStatus> image = status_of(line.image); !image.ok())
      return failure("the container's image is not there: ", image.error().message);
  }
  line.launcher.back() = "exec";
  if (runs_script) line.program.push_back(run_script(line.options));
  line.program.insert(line.program.end(), rest.begin() + 1, rest.end());
  return line;
}

Status trim_image_name(Vector<String>& command) {
  CR_ASSIGN(const ContainerLine line, parse_container_line(command));
  String& image = command[command.size() - line.words_after_image - 1];
  while (image.size() > 1 && image.ends_with('/')) image.pop_back();
  return {};
}

}  // namespace cr
