// ckpt run: starts a program, or resumes it if its image exists.
#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "ckpt/image/image_file.h"
#include "ckpt/job/command_line.h"
#include "ckpt/job/scheduler.h"
#include "cli/commands.h"
#include "cli/launch/enclosing_job.h"
#include "cli/launch/hash.h"
#include "cli/launch/image_lock.h"
#include "cli/launch/inputs.h"
#include "cli/launch/installation.h"
#include "cli/launch/program.h"
#include "cli/launch/start.h"
#include "cli/launch/steps.h"
#include "cli/mpi.h"
#include "restart/restart.h"

namespace cr {
namespace {

constexpr size_t kLongestProgramName = 100;
constexpr size_t kLongestQuotedLine = 200;

// Such as "sim-9f86d081884c-task5.ckpt".
Result<String> default_image(const Vector<String>& command) {
  CR_ASSIGN(const String directory, current_directory());
  const uint64_t hash = hash_of(relative_command(command, directory, environ));
  // Twelve digits, whatever the hash.
  const uint64_t shown = hash >> 16 | uint64_t{1} << 47;
  String name(base_name(command[0]).substr(0, kLongestProgramName));
  std::replace_if(
      name.begin(), name.end(), [](unsigned char letter) { return std::iscntrl(letter); }, '_');
  return cat(name, '-', Hex{shown}, task_suffix(environ), ".ckpt");
}

// An argument agrees if it names the same place, or the same place within the job's directory.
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

String quote_line(const Vector<String>& command) {
  String line;
  for (const String& word : command) line += cat(line.empty() ? "" : " ", word);
  if (line.size() > kLongestQuotedLine) line = cat(Text(line).substr(0, kLongestQuotedLine), "...");
  return quote(line);
}

Result<JobEnd> resume(JobContext& context, Invocation invocation) {
  invocation.options.push_back({"here", ""});
  Result<Restoration> opened = open_for_restart(context.image, invocation);
  if (!opened.ok()) {
    opened.error().message += " (--fresh discards the image and starts over)";
    return opened.error();
  }
  Restoration& restoration = *opened;
  const Origin& saved = restoration.snapshot.context.origin;
  if (!is_same_line(saved, context.origin)) {
    return failure(quote(context.image), " was made by another command line, ",
                   quote_line(saved.command), "; choose another --image, start over with --fresh, ",
                   "or resume it with 'ckpt restart'");
  }
  CR_TRY(check_inputs(restoration));
  restoration.context.lock_descriptor = context.lock_descriptor;
  context = restoration.context;
  return resume_job(restoration);
}

Status remove_image(const String& path) {
  const String image = behind_links(path);
  storage::remove_unfinished_save(image);
  const long result = sys(SYS_unlinkat, AT_FDCWD, image.c_str(), 0);
  return check(result == -ENOENT ? 0 : result, "cannot remove the image ", quote(image));
}

Result<String> checked_program(const String& name) {
  CR_ASSIGN(String program, find_program(name));
  CR_TRY(check_program(program));
  return program;
}

Result<JobEnd> start(JobContext& context, const Launch& launch, bool fresh) {
  CR_ASSIGN(const String program, checked_program(context.origin.command[0]));
  CR_TRY(prepare_for_mpi(program, context.origin.command));
  CR_ASSIGN(context.runtime_library, preloadable_runtime());
  if (fresh) {
    // At once, or a requeue before the first save would resume the old image.
    if (status_of(context.image).ok()) log_info("--fresh: discarding ", quote(context.image));
    CR_TRY(remove_image(context.image));
    CR_TRY(StepRecord(context).add(StepRecord::kStartedFresh));
  }
  context.origin.inputs = note_inputs(program, context);
  log_debug("starting ", quote(program), " with the image ", quote(context.image));
  return start_job(program, context, launch);
}

// A file system that cannot say must not make the job start over.
Result<bool> image_exists(const String& image) {
  Result<FileStatus> status = status_of(image);
  if (!status.ok() && status.error().code != ENOENT) return status.error();
  return status.ok();
}

// The step is noted first: a crash in between must not lead to a second run.
void finish(const JobContext& context, const StepRecord& steps) {
  for (const Status& status : {steps.add(StepRecord::kFinished), remove_image(context.image)}) {
    if (!status.ok()) log_warning(status.error().message);
  }
}

// The job around this command already saves all that it starts.
Error join_enclosing_job(const Vector<String>& command, const Arguments& arguments) {
  CR_ASSIGN(const String program, checked_program(command[0]));
  const auto given = [&](const char* name) {
    return arguments.has(name) ? String(arguments.last(name)) : String();
  };
  CR_TRY(redirect_streams({.stdout_file = given("stdout"), .stderr_file = given("stderr")}));
  return execute(program, command);
}

Result<int> run(const Arguments& arguments) {
  Vector<String> command;
  for (const std::string& word : arguments.values.at("PROGRAM")) command.emplace_back(word);
  if (const auto job = enclosing_job(); job && job->supervisor != 0) {
    return join_enclosing_job(command, arguments);
  }
  CR_ASSIGN(const Launch launch, begin_launch(arguments));
  CR_ASSIGN(const String image, default_image(command));
  CR_ASSIGN(JobContext context, new_context(launch.invocation, command, image));
  CR_ASSIGN(ImageLock lock, ImageLock::take(context.image));
  context.lock_descriptor = lock.fd();
  CR_ASSIGN(const bool has_image, image_exists(context.image));

  const StepRecord steps(context);
  const bool fresh = context.settings.fresh && !steps.has(StepRecord::kStartedFresh);
  if (!fresh && steps.has(StepRecord::kFinished)) {
    write_log_line("", cat(quote_line(command), " has already finished in ", context.scheduler_job,
                           "; to run it again, remove ", quote(steps.path())));
    return 0;
  }
  CR_ASSIGN(const JobEnd end, has_image && !fresh ? resume(context, launch.invocation)
                                                  : start(context, launch, fresh));
  if (end.wait_status == 0 && !end.evicted) finish(context, steps);
  lock.release();
  end_like(end, context);
}

}  // namespace

Subcommand run_command() {
  return {
      .name = "run",
      .summary = "Run a program, or resume it if its image exists",
      .examples =
          "ckpt run -- ./sim input.dat              the same line starts and resumes\n"
          "ckpt run --every 10m --stdout log -- python3 train.py\n"
          "exec ckpt run --requeue -- ./sim         in a Slurm script\n"
          "CKPT_EVICT_ON=TERM,INT ckpt run ./sim    every option is also a variable",
      .parameters = job_parameters({Parameter::Form::kRest, "PROGRAM", "The job's command line"}),
      .run = run};
}

}  // namespace cr
