// ckpt run: starts a program, or resumes it if its image exists. Chooses the image's default name,
// and removes the image once the job has finished with status 0. Inside a job that has a
// supervisor, it only executes the program.
#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "ckpt/job/command_line.h"
#include "ckpt/job/scheduler.h"
#include "ckpt/state/files/common/epoch_start.h"
#include "ckpt/state/paths/path_utils.h"
#include "cli/launch/container.h"
#include "cli/launch/container_line.h"
#include "cli/launch/enclosing_job.h"
#include "cli/launch/hash.h"
#include "cli/launch/identity.h"
#include "cli/launch/image_lock.h"
#include "cli/launch/image_removal.h"
#include "cli/launch/inputs.h"
#include "cli/launch/installation.h"
#include "cli/launch/mpi.h"
#include "cli/launch/other_node.h"
#include "cli/launch/program.h"
#include "cli/launch/start.h"
#include "cli/launch/step_log.h"
#include "cli/subcommand.h"
#include "restart/restart.h"

namespace cr {
namespace {

constexpr size_t kLongestProgramName = 100;

// The image's name if --image is not given, such as "sim-9f86d081884c-task5.ckpt".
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

Result<JobEnd> resume(JobContext& context, Invocation invocation, const ImageLock& lock) {
  invocation.claim = lock.nonce();
  // `ckpt run` always resumes the job in the current directory, as --here does.
  invocation.options.push_back({"here", ""});
  Result<RestoreContext> opened = open_for_restart(context.image, invocation);
  if (!opened.ok()) {
    if (opened.error().code == EWOULDBLOCK) return opened.error();
    opened.error().message += " (--fresh discards the image and starts over)";
    return opened.error();
  }
  RestoreContext& restore_context = *opened;
  CR_TRY(check_same_job(restore_context.snapshot.context, context));
  CR_TRY(check_inputs(restore_context));
  lock.lend_to(restore_context.context);
  context = restore_context.context;
  return resume_job(restore_context);
}

Status check_image_is_no_stream(const JobContext& context) {
  const auto place_of = [](const String& path) {
    const String target = follow_symlinks(absolute_path(path).value_or(path));
    return cat(real_path(directory_name(target)), '/', base_name(target));
  };
  for (const String& stream : {context.settings.stdout_file, context.settings.stderr_file}) {
    if (stream.empty() || place_of(stream) != place_of(context.image)) continue;
    return failure(quote(stream), " cannot be both the image and the job's output; rename one");
  }
  return {};
}

// Reports that there is no image, if an earlier run was killed or requeued and the user would
// therefore expect one.
void report_missing_image(const JobContext& context, const ImageLock& lock) {
  const Text requeues = find_variable(environ, "SLURM_RESTART_COUNT").value_or("");
  if (!lock.was_left_behind() && parse_unsigned(requeues).value_or(0) == 0) return;
  log_info("there is no image ", quote(context.image), "; starting from the beginning");
}

Result<String> checked_program(const String& name) {
  CR_ASSIGN(String program, find_program(name));
  CR_TRY(check_program(program));
  return program;
}

// Any error other than ENOENT is passed on, so that a failing file system does not make the job
// start over.
Result<bool> image_exists(const String& image) {
  Result<FileStatus> status = status_of(image);
  if (!status.ok() && status.error().code != ENOENT) return status.error();
  return status.ok();
}

// Starts the journal, and puts its path and the job's $TMPDIR in the environment of the job's first
// program.
void prepare_files(JobContext& context) {
  if (context.settings.no_journal) return;
  if (const std::optional<String> link = choose_temporary_directory(context, environ))
    setenv("TMPDIR", link->c_str(), 1);
  context.journal = journal::new_epoch_directory(context.image);
  if (start_first_epoch(context)) setenv(kJournalVariable.data(), context.journal.c_str(), 1);
}

Result<JobEnd> start(JobContext& context, const Launch& launch, bool fresh) {
  CR_ASSIGN(const String program, checked_program(context.origin.command[0]));
  CR_TRY(prepare_for_mpi(program, context.origin.command));
  CR_ASSIGN(context.runtime_library, preloadable_runtime());
  context.origin.inputs = record_inputs(program, context);
  // Reading large inputs may have taken longer than the claim lasts.
  CR_TRY(check_claim(context));
  if (fresh) {
    // Remove the old image now. Otherwise a requeue before the first save would resume it.
    CR_TRY(discard_image(context.image));
    CR_TRY(StepLog(context).add(StepLog::kStartedFresh));
  }
  log_debug("starting ", quote(program), " with the image ", quote(context.image));
  // A journal is useless without its image, whether the image was deleted or never written.
  journal::remove_journal(context.image);
  prepare_files(context);
  Result<JobEnd> end = start_job(program, context, launch);
  if (!image_exists(context.image).value_or(true) && check_claim(context).ok())
    journal::remove_journal(context.image);
  return end;
}

// Records the finished step before it removes the image, so that a crash in between cannot make the
// job run twice.
void finish(const JobContext& context, const StepLog& steps) {
  for (const Status& status : {steps.add(StepLog::kFinished), remove_image(context.image)}) {
    if (!status.ok()) log_warning(status.error().message);
  }
}

// Inside another job, just executes the program. The enclosing job saves every process that it
// starts.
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
  CR_ASSIGN(const Launch launch, begin_launch(invocation_of(arguments)));
  if (starts_container(command)) CR_TRY(trim_image_name(command));
  CR_ASSIGN(const String image, default_image(command));
  CR_ASSIGN(JobContext context, new_context(launch.invocation, command, image));
  record_identity(context);
  CR_TRY(check_image_is_no_stream(context));
  if (starts_container(command)) return run_in_container(context, launch);
  if (arguments.has(kContainerOption))
    context.options.push_back(
        {String(kContainerIdentity), String(arguments.last(kContainerOption))});
  const auto report = [&](Text outcome) {
    if (arguments.has(kReportOption)) report_to_outside(arguments.last(kReportOption), outcome);
  };
  CR_ASSIGN(ImageLock lock, ImageLock::take(context.image));
  lock.lend_to(context);
  CR_ASSIGN(const bool has_image, image_exists(context.image));

  const StepLog steps(context);
  const bool fresh = context.settings.fresh && !steps.has(StepLog::kStartedFresh);
  if (!fresh && steps.has(StepLog::kFinished)) {
    write_log_line("", cat(quote_line(command), " has already finished in ", context.scheduler_job,
                           "; to run it again, remove ", quote(steps.path())));
    return 0;
  }
  if (!has_image && !fresh) report_missing_image(context, lock);
  const bool resumes = has_image && !fresh;
  const Result<JobEnd> ended =
      resumes ? resume(context, launch.invocation, lock) : start(context, launch, fresh);
  if (!ended.ok() && resumes && ended.error().exit_status == kExitWrongHost) {
    log_error(ended.error());
    report(kReportWrongHost);
    requeue_for_another_node(context, steps);
    return kExitWrongHost;
  }
  CR_ASSIGN(const JobEnd end, ended);
  if (end.wait_status == 0 && !end.evicted) finish(context, steps);
  if (end.evicted) report(kReportEvicted);
  lock.release();
  exit_like_job(end, context);
}

}  // namespace

Subcommand run_command() {
  std::vector<Parameter> parameters =
      job_parameters({Parameter::Form::kRest, "PROGRAM", "The job's command line"});
  for (const char* hidden : {kReportOption, kContainerOption})
    parameters.insert(parameters.begin(), {Parameter::Form::kValue, hidden, ""});
  return {.name = "run",
          .summary = "Run a program, or resume it if its image exists",
          .examples =
              "  ckpt run -- ./sim input.dat              the same line starts and resumes\n"
              "  ckpt run --every 10m --stdout log -- python3 train.py\n"
              "  exec ckpt run --requeue -- ./sim         in a Slurm script\n"
              "  CKPT_EVICT_ON=TERM,INT ckpt run ./sim    every option is also a variable\n",
          .parameters = std::move(parameters),
          .run = run};
}

}  // namespace cr
