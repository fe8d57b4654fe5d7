#include "cli/launch/identity.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "ckpt/job/command_line.h"
#include "ckpt/job/scheduler.h"
#include "ckpt/sys/file.h"
#include "cli/launch/hash.h"

namespace cr {
namespace {

constexpr size_t kLongestQuotedLine = 200;
constexpr size_t kLongestProgramName = 100;

String identity_value(const JobContext& context, Text name) {
  for (const Option& option : context.options) {
    if (option.name == name) return option.value;
  }
  return {};
}

// Two arguments agree if they are equal as given, or equal relative to the job's directory.
bool is_same_line(const Origin& saved, const Origin& given) {
  const size_t count = given.command.size();
  if (saved.command.size() != count || saved.relative_command.size() != count) return false;
  for (size_t i = 0; i < count; i++) {
    if (saved.command[i] != given.command[i] &&
        saved.relative_command[i] != given.relative_command[i]) {
      return false;
    }
  }
  return true;
}

// A task or rank that only one side has is no conflict, because a task may be resumed by hand, or
// without srun's rank.
bool is_same_task(const String& saved, const String& given) {
  return cat(saved, '-').starts_with(cat(given, '-')) || given.starts_with(cat(saved, '-'));
}

bool is_same_input(const JobContext& saved, const JobContext& given) {
  const String before = identity_value(saved, kStdinIdentity);
  const String now = identity_value(given, kStdinIdentity);
  const auto absolute = [](const String& path, const JobContext& context) {
    return path.starts_with('/') ? path : cat(context.directory, '/', path);
  };
  return before.empty() || now.empty() || before == now ||
         absolute(before, saved) == absolute(now, given);
}

}  // namespace

Result<String> default_image(const Vector<String>& command) {
  CR_ASSIGN(const String directory, current_directory());
  const uint64_t hash = hash_of(relative_command(command, directory, environ));
  // Setting the top bit gives twelve hex digits, whatever the hash.
  const uint64_t shown = hash >> 16 | uint64_t{1} << 47;
  String name(base_name(command[0]).substr(0, kLongestProgramName));
  std::replace_if(
      name.begin(), name.end(), [](unsigned char letter) { return std::iscntrl(letter); }, '_');
  const String stem = cat(name, '-', Hex{shown}, task_suffix(environ));
  // ckpt 1.0 took a batch script of Slurm 26.05 for rank 0 of a step.
  const bool is_batch_script =
      find_variable(environ, "SLURM_STEP_ID").has_value() && !is_slurm_step(environ);
  const String earlier_name = cat(stem, "-rank0.ckpt");
  return is_batch_script && status_of(earlier_name).ok() ? earlier_name : cat(stem, ".ckpt");
}

void record_identity(JobContext& context) {
  context.options.push_back({String(kTaskIdentity), task_suffix(environ)});
  // Only a regular file that has a name counts. A here-document is a deleted file, with a new name
  // each time.
  const Result<FileStatus> input = status_of(STDIN_FILENO);
  if (!input.ok() || !S_ISREG(input->st_mode) || input->st_nlink == 0) return;
  const String path = read_link("/proc/self/fd/0").value_or({});
  context.options.push_back(
      {String(kStdinIdentity), path_within(path, context.directory, environ)});
}

Status check_same_job(const JobContext& saved, const JobContext& given) {
  const auto made_by = [&](const auto&... other) {
    return failure(quote(given.image), " was made by ", other...,
                   "; choose another --image, start over with --fresh, or resume it with ",
                   saved.origin.container.empty() ? "'ckpt restart'" : "the line that started it");
  };
  if (!is_same_line(saved.origin, given.origin)) {
    return made_by("another command line, ", quote_line(saved.origin.command));
  }
  const String task = identity_value(saved, kTaskIdentity);
  if (!is_same_task(task, identity_value(given, kTaskIdentity))) {
    return made_by("another task or rank, ", quote(Text(task).substr(task.empty() ? 0 : 1)));
  }
  if (!is_same_input(saved, given)) {
    return made_by("a job with another standard input, ",
                   quote(identity_value(saved, kStdinIdentity)));
  }
  const String container = identity_value(given, kContainerIdentity);
  if (!container.empty() && container != identity_value(saved, kContainerIdentity))
    return made_by("a container with another image or other options");
  return {};
}

uint64_t hash_of_step(const JobContext& context) {
  Vector<String> words = context.origin.relative_command;
  words.insert(words.end(),
               {identity_value(context, kTaskIdentity), identity_value(context, kStdinIdentity),
                context.settings.stdout_file});
  if (String container = identity_value(context, kContainerIdentity); !container.empty())
    words.push_back(std::move(container));
  return hash_of(words);
}

String quote_line(const Vector<String>& command) {
  String line;
  for (const String& word : command) line += cat(line.empty() ? "" : " ", word);
  if (line.size() > kLongestQuotedLine) line = cat(Text(line).substr(0, kLongestQuotedLine), "...");
  return quote(line);
}

}  // namespace cr
