#include "ckpt/job/context.h"

#include <unistd.h>

#include <algorithm>

#include "ckpt/job/command_line.h"
#include "ckpt/job/htcondor.h"
#include "ckpt/job/inheritance.h"
#include "ckpt/job/scheduler.h"
#include "ckpt/job/terminal.h"
#include "ckpt/job/user_variables.h"
#include "ckpt/sys/channel.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"

namespace cr {
namespace {

// An option that only a newer ckpt knows is dropped, because this ckpt could not honour it.
bool carries_over(const Option& option) {
  const OptionSpec* spec = find_option(option.name);
  return spec != nullptr && spec->carries_over;
}

// Fills in the parts of the context that a first start and a restart have in common.
Result<JobContext> context_for_run(const Invocation& invocation, Vector<Option> options,
                                   Text default_image) {
  CR_TRY(check_agreement(invocation.options));
  std::erase_if(options, [&](const Option& saved) {
    return !carries_over(saved) ||
           std::ranges::count(invocation.options, saved.name, &Option::name) != 0;
  });
  options.insert(options.end(), invocation.options.begin(), invocation.options.end());

  JobContext context;
  CR_ASSIGN(context.settings, parse_settings(options, invocation.launcher, invocation.environment));
  const Settings& settings = context.settings;
  std::erase_if(options, [](const Option& option) { return !carries_over(option); });
  context.options = std::move(options);
  CR_ASSIGN(context.image,
            absolute_path(settings.image.empty() ? default_image : Text(settings.image)));
  context.scheduler_job = scheduler_job(invocation.environment);
  if (settings.requeue) context.scheduler_environment = slurm_environment(invocation.environment);
  context.run_started = monotonic_now();
  context.terminal_modes = foreground_terminal_modes();
  context.inherited = capture_inheritance();
  std::erase_if(context.inherited.files, [&](const InheritedFile& file) {
    return (file.number == STDOUT_FILENO && !settings.stdout_file.empty()) ||
           (file.number == STDERR_FILENO && !settings.stderr_file.empty());
  });
  return context;
}

// A path under the job's directory must move with it, or resuming a copy would alter the original.
void make_paths_relative(JobContext& context, const String& directory, Environment environment) {
  const auto shorten = [&](String& path) { path = path_within(path, directory, environment); };
  Settings& settings = context.settings;
  std::for_each(settings.own.begin(), settings.own.end(), shorten);
  std::for_each(settings.shared.begin(), settings.shared.end(), shorten);
  // The streams are opened relative to the current directory, so their paths can be shortened only
  // if that is the job's directory.
  const bool with_streams = current_directory().value_or({}) == context.directory;
  if (with_streams) {
    shorten(settings.stdout_file);
    shorten(settings.stderr_file);
  }
  for (auto& [name, value] : context.options) {
    const bool is_stream = name == "stdout" || name == "stderr";
    if (name == "own" || name == "shared" || (is_stream && with_streams)) shorten(value);
  }
}

bool is_directory(const String& path) {
  const Result<FileStatus> status = status_of(path);
  return status.ok() && S_ISDIR(status->st_mode);
}

Text enclosing_container(Environment environment) {
  return find_variable(environment, "APPTAINER_CONTAINER")
      .value_or(find_variable(environment, "SINGULARITY_CONTAINER").value_or(""));
}

Status redirect(int stream, const String& path) {
  CR_ASSIGN(Fd file, open_file(path, O_WRONLY | O_CREAT | O_TRUNC, 0666));
  const long placed = file.get() == stream ? sys(SYS_fcntl, file.release(), F_SETFD, 0)
                                           : sys(SYS_dup3, file.get(), stream, 0);
  return check(placed, "cannot redirect to ", quote(path));
}

}  // namespace

Result<JobContext> new_context(const Invocation& invocation, Vector<String> command,
                               Text default_image) {
  CR_ASSIGN(JobContext context, context_for_run(invocation, {}, default_image));
  CR_ASSIGN(context.directory, current_directory());
  context.directory_inode = status_of(context.directory).value_or({}).st_ino;
  make_paths_relative(context, context.directory, invocation.environment);
  CondorJob(invocation.environment).warn_of_lost_images(context);
  Origin& origin = context.origin;
  origin.relative_command = relative_command(command, context.directory, invocation.environment);
  origin.command = std::move(command);
  origin.started_at = read_clock(CLOCK_REALTIME);
  origin.container = enclosing_container(invocation.environment);
  origin.variables = user_variables(invocation.environment);
  origin.id = random_nonce();
  origin.cpu = context.settings.cpu;
  origin.leads_group = sys(SYS_getpgid, 0) == own_pid();
  return context;
}

Result<JobContext> resumed_context(const Invocation& invocation, const JobContext& saved,
                                   Text image_path) {
  CR_ASSIGN(JobContext context, context_for_run(invocation, saved.options, image_path));
  if (!saved.origin.container.empty() && enclosing_container(invocation.environment).empty() &&
      !context.settings.allow.files) {
    return failure("the job ran in the container ", quote(saved.origin.container),
                   ", and would find other files outside it; repeat the line that started it, or "
                   "go on regardless with --allow files");
  }
  context.origin = saved.origin;
  context.part = saved.part;
  context.claim = invocation.claim;
  context.terminal_changes = saved.terminal_changes;
  context.settings.cpu = saved.origin.cpu;
  context.restart_count = saved.restart_count + 1;
  context.directory = saved.directory;
  if (context.settings.here || !is_directory(saved.directory)) {
    CR_ASSIGN(context.directory, current_directory());
  }
  make_paths_relative(context, context.directory, invocation.environment);
  make_paths_relative(context, saved.directory, invocation.environment);
  for (const Option& option : saved.options) {
    if (option.name == kTaskIdentity || option.name == kStdinIdentity ||
        option.name == kContainerIdentity)
      context.options.push_back(option);
  }
  return context;
}

Status redirect_streams(const Settings& settings) {
  const String& output = settings.stdout_file;
  const String& errors = settings.stderr_file;
  if (!output.empty()) CR_TRY(redirect(STDOUT_FILENO, output));
  if (errors.empty()) return {};
  if (!names_open_file(errors, STDOUT_FILENO)) return redirect(STDERR_FILENO, errors);
  // Both streams go to the same file. With separate offsets they would overwrite each other.
  return check(sys(SYS_dup3, STDOUT_FILENO, STDERR_FILENO, 0), "cannot redirect to ",
               quote(errors));
}

}  // namespace cr
