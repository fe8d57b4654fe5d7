// ckpt attach: takes over a process that was started without ckpt, and supervises it from then on.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "ckpt/job/claim.h"
#include "ckpt/state/files/common/epoch_start.h"
#include "ckpt/state/paths/path_utils.h"
#include "cli/launch/enclosing_job.h"
#include "cli/launch/identity.h"
#include "cli/launch/image_choice.h"
#include "cli/launch/image_lock.h"
#include "cli/launch/image_removal.h"
#include "cli/launch/inputs.h"
#include "cli/launch/installation.h"
#include "cli/launch/launch.h"
#include "cli/launch/running_process.h"
#include "cli/launch/slurm_watcher.h"
#include "cli/report/shell_line.h"
#include "cli/subcommand.h"
#include "supervisor/tracer/tracer.h"

namespace cr {
namespace {

// These take effect only when a program starts.
constexpr Text kOptionsOfAStart[] = {"stdout", "stderr", "cpu", "once", "here", "no-trace"};

// The image's name, the job's identity and its scheduler are read from this command's directory,
// environment and standard input. So the command takes on those of the process.
Status take_place_of(const RunningProcess& process) {
  if (chdir(cat("/proc/", process.pid, "/cwd").c_str()) != 0)
    return system_failure(-errno, "cannot enter ", quote(process.directory));
  clearenv();
  for (const String& entry : process.environment) {
    Text value = entry;
    const String name(take_until(value, '='));
    setenv(name.c_str(), String(value).c_str(), 0);
  }
  setenv("PWD", process.directory.c_str(), 0);  // This also keeps `environ` from being null.
  const String input = cat("/proc/", process.pid, "/fd/0");
  const bool is_file = S_ISREG(status_of(input).value_or({}).st_mode);
  const Fd file = open_file(is_file ? input : "/dev/null", O_PATH).value_or({});
  dup2(file.get(), STDIN_FILENO);
  return {};
}

Status make_way_for_image(const JobContext& context) {
  CR_TRY(check_names_of_older_images(context.image, context.settings.keep));
  CR_ASSIGN(const Vector<String> images, list_images(context.image, context.settings.keep));
  if (!images.empty() && !context.settings.fresh) {
    return failure(quote(images[0]),
                   " is there already; choose another --image, or discard it with "
                   "--fresh");
  }
  CR_TRY(discard_images(context.image, context.settings.keep));
  journal::remove_journal(context.image);
  return {};
}

void start_journal(JobContext& context) {
  if (context.settings.no_journal) return;
  if (const char* temporary = std::getenv("TMPDIR"); temporary != nullptr && *temporary == '/')
    context.temporary_directory = real_path(temporary);
  context.journal = journal::new_epoch_directory(context.image);
  if (!start_first_epoch(context)) context.journal.clear();
}

Result<JobEnd> supervise_process(int pid, JobContext& context) {
  start_slurm_watcher(context);
  const auto fork_keeper = []() -> Result<int> {
    const int keeper = fork();
    if (keeper < 0) return system_failure(-errno, "cannot start a process");
    return keeper;
  };
  const auto name_leader = [&](SignalSet /*caller_mask*/) -> Result<int> { return pid; };
  const int supervisor = getpid();
  bool has_attached = false;
  const auto report = [&] {
    if (getpid() != supervisor) return;
    has_attached = true;
    write_log_line(
        "",
        cat("ckpt does not know the temporary files that process ", pid,
            " has made and closed so far, or processes that have left its tree; neither is saved"));
    write_log_line("",
                   cat("attached to process ", pid, "; 'ckpt save --exit ", pid,
                       "' evicts it, and Ctrl-C here lets it run on without ckpt. Resume it with:",
                       shell_line({"ckpt", "restart", context.image})));
  };
  CR_ASSIGN(const JobEnd end, supervise(context, {fork_keeper, name_leader, report, true}));
  if (has_attached) return end;
  return failure("cannot attach to process ", pid, ": a thread of the job has not stopped within ",
                 kAttachTimeout,
                 " s, and may be waiting for a file server or starting a program; try again");
}

// The job goes on past its images, and no journal follows it. `ckpt run` must not resume one of
// them unasked, and so do that work a second time.
Status forget_job(const JobContext& context, ImageLock& lock) {
  if (!check_claim(context).ok()) return {};  // The image now belongs to another run.
  CR_ASSIGN(const Vector<String> images, list_images(context.image, context.settings.keep));
  for (const String& image : images) {
    const String kept = cat(image, ".released");
    if (rename(image.c_str(), kept.c_str()) != 0)
      return system_failure(-errno, "cannot rename ", quote(image));
    write_log_line("", cat("the image is now ", quote(kept),
                           "; a restart from it would not undo the job's later changes to files"));
  }
  journal::remove_journal(context.image);
  const String record = record_path_of(context.image);
  unlink(record.c_str());
  lock.release();
  remove_records_directory_if_unused(String(directory_name(record)));
  return {};
}

Result<int> attach(const Arguments& arguments) {
  CR_ASSIGN(const int pid, parse_process_id(arguments.last("PID")));
  if (const auto job = enclosing_job(); job && job->supervisor != 0)
    return failure("cannot attach from inside another job; start 'ckpt attach' on its own");
  CR_ASSIGN(const RunningProcess process, examine_process(pid));
  Invocation invocation = invocation_of(arguments);
  std::erase_if(invocation.options, [](const Option& option) {
    return std::ranges::count(kOptionsOfAStart, option.name) != 0;
  });
  for (Option& option : invocation.options) {
    if (option.name == "image") option.value = absolute_path(option.value).value_or(option.value);
  }
  CR_ASSIGN(const String library, preloadable_runtime());
  CR_TRY(take_place_of(process));
  invocation.environment = environ;
  CR_ASSIGN(const Launch launch, begin_launch(std::move(invocation)));
  CR_ASSIGN(const String image, default_image(process.command));
  CR_ASSIGN(JobContext context, new_context(launch.invocation, process.command, image));
  // A rescue with --stop-after 1s must not end every later run after a second.
  std::erase_if(context.options, [](const Option& option) { return option.name == "stop-after"; });
  record_identity(context);
  take_inheritance_from(pid, context.inherited);
  context.terminal_modes.clear();
  context.origin.leads_group = getpgid(pid) == pid;
  context.origin.inputs = record_inputs(process.program, context);
  context.runtime_library = library;

  CR_ASSIGN(ImageLock lock, ImageLock::take(context.image));
  lock.lend_to(context);
  CR_TRY(make_way_for_image(context));
  JobRecorder recorder(context.image, lock);
  start_journal(context);
  recorder.begin_run(context);
  const Result<JobEnd> end = supervise_process(pid, context);
  if (!end.ok() || end->is_released) {
    CR_TRY(forget_job(context, lock));
    CR_TRY(Status(end));
    write_log_line("", cat("process ", pid, " runs on without ckpt"));
    return 0;
  }
  if (list_images(context.image, context.settings.keep).value_or({}).empty())
    journal::remove_journal(context.image);
  recorder.end_run(context, *end);
  if (end->wait_status == 0 && !end->evicted)
    CR_TRY(remove_images(context.image, context.settings.keep));
  lock.release();
  exit_like_job(*end, context);
}

}  // namespace

Subcommand attach_command() {
  std::vector<Parameter> parameters =
      job_parameters({Parameter::Form::kPositional, "PID", "The first process of the job"});
  std::erase_if(parameters, [](const Parameter& parameter) {
    return std::ranges::count(kOptionsOfAStart, parameter.name) != 0;
  });
  return {.name = "attach",
          .summary = "Take over a running job that was started without ckpt",
          .examples =
              "  ckpt attach --stop-after 1s 4242    save the job now, and end it\n"
              "  ckpt attach --every 30m 4242        save it from now on\n",
          .parameters = std::move(parameters),
          .run = attach};
}

}  // namespace cr
