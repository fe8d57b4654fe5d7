// ckpt run: starts a program, or resumes it if its image exists. Removes the image once the job has
// finished with status 0. Inside a job that has a supervisor, it only executes the program.
#include <unistd.h>

#include <algorithm>

#include "ckpt/job/command_line.h"
#include "ckpt/state/files/common/epoch_start.h"
#include "ckpt/state/paths/path_utils.h"
#include "cli/host/program.h"
#include "cli/jobs/part_files.h"
#include "cli/launch/container.h"
#include "cli/launch/container_line.h"
#include "cli/launch/enclosing_job.h"
#include "cli/launch/finished_line.h"
#include "cli/launch/identity.h"
#include "cli/launch/image_choice.h"
#include "cli/launch/image_lock.h"
#include "cli/launch/image_removal.h"
#include "cli/launch/inputs.h"
#include "cli/launch/installation.h"
#include "cli/launch/killed_start.h"
#include "cli/launch/mpi.h"
#include "cli/launch/other_node.h"
#include "cli/launch/start.h"
#include "cli/launch/step_log.h"
#include "cli/subcommand.h"
#include "cli/trial/trial_directory.h"
#include "restart/ids/pid_cycling.h"
#include "restart/restart.h"

namespace cr {
namespace {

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
  if (!lock.left_behind_at() && parse_unsigned(requeues).value_or(0) == 0) return;
  log_info("there is no image ", quote(context.image), "; starting from the beginning");
}

Result<String> checked_program(const String& name) {
  CR_ASSIGN(String program, find_program(name));
  CR_TRY(check_program(program));
  return program;
}

// The user has not asked for this image, so a warning that files stay as they are will not do.
Status check_journal_of_older_image(const RestoreContext& restore_context) {
  if (restore_context.newer_images.empty() || restore_context.snapshot.context.journal.empty() ||
      restore_context.journal.coverage != JournalCoverage::kNone ||
      restore_context.context.settings.allow.files)
    return {};
  return failure("the journal of ", quote(restore_context.image.path()),
                 " is gone, so the job's files cannot all go back to that image; start over with "
                 "--fresh, or resume with the files as they are with --allow files");
}

// One `ckpt run` line, from the moment at which it has the image's lock.
class LockedRun {
 public:
  LockedRun(JobContext& context, const Launch& launch, const ImageLock& lock)
      : context_(context),
        launch_(launch),
        lock_(lock),
        steps_(context),
        recorder_(context.image, lock),
        is_fresh_(context.settings.fresh && !steps_.has(StepLog::kStartedFresh)),
        keep_(std::max(context.settings.keep, recorder_.record().keep)) {}

  const StepLog& steps() const { return steps_; }
  bool resumes() const { return resumes_; }
  const JobNodes& nodes() const { return nodes_; }

  // Returns true, and says so, if the line has finished and is not to run again.
  Result<bool> skip_if_finished() {
    if (is_fresh_) return false;
    if (steps_.has(StepLog::kFinished)) {
      write_log_line(
          "", cat(quote_line(context_.origin.command), " has already finished in ",
                  context_.scheduler_job, "; to run it again, remove ", quote(steps_.path())));
    } else if (!context_.settings.once) {
      return false;
    } else if (recorder_.has_finished(context_)) {
      report_skipped_line(context_, recorder_.record().written_at);
    } else if (recorder_.reading().ok() || status_of(context_.image).ok()) {
      return false;
    } else {
      return failure("--once cannot tell whether the line has finished: ",
                     recorder_.reading().error().message, "; --fresh runs it");
    }
    recorder_.note_skipped(context_);
    return true;
  }

  Result<JobEnd> run() {
    Result<JobEnd> end = start_or_resume();
    if (!end.ok() && !is_other_job_ && end.error().code != EWOULDBLOCK)
      recorder_.note_failure(context_, end.error());
    if (!end.ok()) return end;
    // The end is recorded before the image is removed, so that a crash in between cannot make the
    // job run twice.
    recorder_.end_run(context_, *end);
    if (end->wait_status != 0 || end->evicted || context_.settings.is_trial) return end;
    for (const Status& status :
         {steps_.add(StepLog::kFinished), remove_images(context_.image, recorder_.record().keep)}) {
      if (!status.ok()) log_warning(status.error().message);
    }
    return end;
  }

 private:
  Result<JobEnd> start_or_resume() {
    CR_TRY(check_names_of_older_images(context_.image, keep_));
    CR_TRY(finish_abandoned_trial(context_));
    CR_ASSIGN(const Vector<String> images, list_images(context_.image, keep_));
    resumes_ = !images.empty() && !is_fresh_;
    if (resumes_) return resume(choose_image(context_.image, images));
    return start();
  }

  Result<JobEnd> resume(const String& image) {
    Invocation invocation = launch_.invocation;
    invocation.claim = lock_.nonce();
    invocation.is_image_kept = image != context_.image;
    // `ckpt run` always resumes the job in the current directory, as --here does.
    invocation.options.push_back({"here", ""});
    Result<RestoreContext> opened = open_for_restart(image, invocation);
    if (!opened.ok()) {
      if (opened.error().code == EWOULDBLOCK) return opened.error();
      opened.error().message += " (--fresh discards the image and starts over)";
      return opened.error();
    }
    RestoreContext& restore_context = *opened;
    Status same = check_same_job(restore_context.snapshot.context, context_);
    is_other_job_ = !same.ok();
    CR_TRY(std::move(same));
    CR_TRY(check_journal_of_older_image(restore_context));
    CR_TRY(check_inputs(restore_context));
    lock_.lend_to(restore_context.context);
    context_ = restore_context.context;
    return resume_job(restore_context, launch_, &recorder_, nodes_);
  }

  Status undo_run_without_checkpoint() {
    KilledStart last_run = KilledStart::kNothingToUndo;
    if (!is_fresh_ && recorder_.has_ended_badly(context_)) {
      CR_ASSIGN(last_run, undo_killed_start(context_, recorder_.record()));
    }
    // Once files have been left, they must stay at the next kill too.
    if (last_run != KilledStart::kLeftWithWarning)
      recorder_.note_whether_undone(last_run == KilledStart::kUndone);
    if (!is_fresh_ && last_run == KilledStart::kNothingToUndo)
      report_missing_image(context_, lock_);
    return {};
  }

  Result<JobEnd> start() {
    const Vector<String>& command = context_.origin.command;
    CR_ASSIGN(String program, checked_program(command[0]));
    CR_ASSIGN(const MpiUse mpi, examine_mpi_use(program, command));
    if (mpi.spans_nodes && context_.settings.is_trial)
      return failure("a trial cannot span nodes; try the job in an allocation of one node");
    CR_ASSIGN(context_.runtime_library, preloadable_runtime());
    CR_TRY(undo_run_without_checkpoint());
    context_.origin.inputs = record_inputs(program, context_);
    if (recorder_.has_finished(context_)) CR_TRY(keep_output_of_finished_line(context_));
    // Reading large inputs may have taken longer than the claim lasts.
    CR_TRY(check_claim(context_));
    if (is_fresh_) {
      // Remove the old image now. Otherwise a requeue before the first save would resume it.
      CR_TRY(discard_images(context_.image, keep_));
      CR_TRY(steps_.add(StepLog::kStartedFresh));
    }
    log_debug("starting ", quote(program), " with the image ", quote(context_.image));
    journal::remove_journal(context_.image);
    if (!context_.settings.no_pid_cycling) avoid_low_ids();
    if (mpi.spans_nodes) CR_TRY(nodes_.start(context_, launch_.invocation.options));
    CR_TRY(prepare_for_mpi(mpi, nodes_.device(), program));
    CR_TRY(prepare_files(context_));
    recorder_.begin_run(context_);
    Result<JobEnd> end = nodes_.finish(start_job(program, context_, launch_));
    const Result<Vector<String>> images = list_images(context_.image, context_.settings.keep);
    const bool is_killed =
        end.ok() ? is_killed_from_outside(end->wait_status) : end.error().code == kNodeLost;
    if (images.ok() && images->empty() && !is_killed && !context_.settings.is_trial &&
        check_claim(context_).ok()) {
      journal::remove_journal(context_.image);
      remove_parts(context_.image);
    }
    return end;
  }

  JobContext& context_;
  const Launch& launch_;
  const ImageLock& lock_;
  const StepLog steps_;
  JobRecorder recorder_;
  JobNodes nodes_;
  bool is_fresh_;
  uint32_t keep_;
  bool resumes_ = false;
  bool is_other_job_ = false;  // The image and the record belong to another line.
};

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
  LockedRun locked(context, launch, lock);
  CR_ASSIGN(const bool is_skipped, locked.skip_if_finished());
  if (is_skipped) return 0;
  const Result<JobEnd> ended = locked.run();
  if (!ended.ok() && ended.error().exit_status == kExitWrongHost && locked.resumes()) {
    log_error(ended.error());
    report(kReportWrongHost);
    requeue_for_another_node(context, locked.steps(), locked.nodes().failed_node());
    return kExitWrongHost;
  }
  if (!ended.ok() && ended.error().code == kNodeLost && context.spans_nodes()) {
    log_error(ended.error());
    lock.release();
    requeue_after_lost_node(context, locked.steps());
    return kExitFailed;
  }
  CR_ASSIGN(const JobEnd end, ended);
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
