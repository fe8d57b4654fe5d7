// ckpt restart: resumes an image, whether `ckpt run` or a linked program saved it.
#include "restart/restart.h"

#include "ckpt/image/io/kept_images.h"
#include "cli/analysis/saved_job.h"
#include "cli/launch/enclosing_job.h"
#include "cli/launch/image_lock.h"
#include "cli/launch/launch.h"
#include "cli/subcommand.h"
#include "restart/older_images.h"

namespace cr {
namespace {

// Later checkpoints of an older image that --keep has kept go to the job's own image.
String default_target(const String& image) {
  if (storage::parse_kept_image_path(image).age == 0) return image;
  const Result<SavedJob> job = SavedJob::open(std::string(image));
  const Vector<String> newer =
      job.ok() ? find_newer_images(image, job->snapshot.context) : Vector<String>();
  return newer.empty() ? image : newer[0];
}

Result<int> restart(const Arguments& arguments) {
  if (const auto job = enclosing_job(); job && job->supervisor != 0) {
    return failure("cannot resume an image inside another job; start 'ckpt restart' on its own");
  }
  CR_ASSIGN(const Launch launch, begin_launch(invocation_of(arguments)));
  if (launch.settings.fresh && arguments.has("fresh")) {
    return failure("'ckpt restart' only resumes; use 'ckpt run --fresh' to start over");
  }
  const String image(arguments.last("IMAGE"));
  CR_TRY(status_of(image));
  // Take the lock before reading the image, because a job that was just killed may still be writing
  // it.
  CR_ASSIGN(
      const String target,
      absolute_path(launch.settings.image.empty() ? default_target(image) : launch.settings.image));
  Result<ImageLock> lock = ImageLock::take(target);
  // Go on without the lock if the image is in a read-only place. The job can still run to its end.
  if (!lock.ok() && (lock.error().code == EWOULDBLOCK || !launch.settings.image.empty())) {
    return lock.error();
  }
  Invocation invocation = launch.invocation;
  if (lock.ok()) invocation.claim = lock->nonce();
  std::optional<JobRecorder> recorder;
  if (lock.ok()) recorder.emplace(target, *lock);
  CR_ASSIGN(RestoreContext restore_context, open_for_restart(image, invocation));
  if (lock.ok()) {
    lock->lend_to(restore_context.context);
  } else {
    log_warning("later checkpoints will fail: ", lock.error().message);
  }
  JobNodes nodes;
  const Result<JobEnd> ended =
      resume_job(restore_context, launch, recorder ? &*recorder : nullptr, nodes);
  if (recorder && !ended.ok()) recorder->note_failure(restore_context.context, ended.error());
  CR_ASSIGN(const JobEnd end, ended);
  if (recorder) recorder->end_run(restore_context.context, end);
  if (lock.ok()) lock->release();
  exit_like_job(end, restore_context.context);
}

}  // namespace

Subcommand restart_command() {
  return {.name = "restart",
          .summary = "Resume an image",
          .examples =
              "  ckpt restart sim.ckpt                      later checkpoints replace sim.ckpt\n"
              "  ckpt restart --image next.ckpt sim.ckpt    sim.ckpt stays as it is\n"
              "  ckpt restart --here sim.ckpt               in a copy of the job's directory\n"
              "  ckpt restart sim.ckpt.1                    go back to a checkpoint of --keep\n",
          .parameters = job_parameters({Parameter::Form::kPositional, "IMAGE", "The image"}),
          .run = restart};
}

}  // namespace cr
