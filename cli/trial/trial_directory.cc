#include "cli/trial/trial_directory.h"

#include <filesystem>

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/journal/directory.h"
#include "ckpt/state/paths/ownership.h"
#include "ckpt/state/paths/path_utils.h"
#include "cli/jobs/job_record.h"
#include "cli/report/layout.h"

namespace cr {
namespace {

JobContext context_of_trial(JobContext context) {
  context.image = cat(trial_directory_of(context.image), "/trial.ckpt");
  context.settings.no_journal = false;
  return context;
}

// ckpt can miss that someone else has written to a file too. So what the undo has taken out of the
// files that were there before the trial is kept, as a restart keeps it.
Status keep_displaced_files(const JobContext& trial, const String& target, PutBack& put_back) {
  const String source = displaced_directory(trial.image);
  Vector<String> names = list_directory(source).value_or({});
  std::erase_if(names, [&](const String& name) {
    return std::ranges::none_of(put_back.files, [&](const ChangedFile& file) {
      return file.change == "changed" && name.starts_with(cat(base_name(file.path), '.'));
    });
  });
  if (names.empty()) return {};
  sys(SYS_mkdirat, AT_FDCWD, target.c_str(), S_IRWXU);
  for (const String& name : names) {
    CR_TRY(check(sys(SYS_renameat, AT_FDCWD, join_path(source, name).c_str(), AT_FDCWD,
                     join_path(target, name).c_str()),
                 "cannot move a file to ", quote(target)));
  }
  put_back.displaced_to = target;
  return {};
}

}  // namespace

Result<JobContext> begin_trial(const JobContext& job) {
  const String directory = trial_directory_of(job.image);
  CR_TRY(make_records_directory(records_directory_of(job.image)));
  CR_TRY(check(sys(SYS_mkdirat, AT_FDCWD, directory.c_str(), S_IRWXU), "cannot create ",
               quote(directory)));
  return context_of_trial(job);
}

PutBack end_trial(const JobContext& job) {
  const JobContext trial = context_of_trial(job);
  const String directory(directory_name(trial.image));
  const String records = records_directory_of(job.image);
  const bool is_intact = status_of(directory).ok();
  PutBack put_back = put_files_back(trial);
  std::erase_if(put_back.files, [own = real_path(directory)](const ChangedFile& file) {
    return is_within(file.path, own);
  });
  if (!is_intact)
    put_back.problems.emplace_back("any, since the job has deleted the trial's journal");
  if (const Status kept = keep_displaced_files(trial, displaced_by_trials(records), put_back);
      !kept.ok()) {
    put_back.problems.push_back(kept.error().message);
    put_back.is_unfinished = true;
  }
  if (put_back.is_unfinished) {
    put_back.problems.push_back(
        cat("the next 'ckpt try' or 'ckpt run' of this line tries again to ",
            "put the files back, unless you remove ", quote(directory)));
    return put_back;
  }
  journal::remove_journal(trial.image);  // It may have links on other mounts.
  std::error_code error;
  std::filesystem::remove_all(directory.c_str(), error);
  remove_records_directory_if_unused(records);
  return put_back;
}

Status finish_abandoned_trial(const JobContext& job) {
  const String directory = trial_directory_of(job.image);
  if (!status_of(directory).ok()) return {};
  const Vector<String> epochs =
      journal::list_epochs(journal::directory_of(context_of_trial(job).image));
  const auto is_running = [](const String& path) {
    const Result<journal::Epoch> epoch = journal::Epoch::read(path);
    return epoch.ok() && epoch->is_from_this_boot() && journal::is_in_use(path);
  };
  if (std::ranges::any_of(epochs, is_running))
    return failure("the job of a 'ckpt try' that was killed is still running; end its processes");
  const PutBack put_back = end_trial(job);
  if (put_back.is_unfinished)
    return failure("a trial of this line was killed: ", joined(put_back.problems, "; "));
  log_warning("a trial of this line was killed; ckpt has now put back ",
              counted(put_back.files.size(), "file"));
  for (const String& problem : put_back.problems) log_warning(problem);
  return {};
}

}  // namespace cr
