#include "runtime/saver/saver.h"

#include <sys/prctl.h>

#include "ckpt/job/inheritance.h"
#include "ckpt/state/files/capture/file_sync.h"
#include "ckpt/sys/clock.h"
#include "runtime/core/job.h"
#include "runtime/core/job_log.h"
#include "runtime/requests/requests.h"

namespace cr {
namespace {

void enter_next_phase() {
  const Text finished = name_of(checkpoints.phase());
  const int64_t duration = checkpoints.advance(monotonic_now());
  log_debug("checkpoint: ", finished, " took ", human_duration(duration));
}

String describe_success(const JobContext& context, const WriteTotals& totals) {
  return cat("saved ", quote(base_name(context.origin.command[0])),
             context.spans_nodes() ? cat(" on ", context.part.count, " nodes") : String(), " to ",
             quote(context.head_image()), " (", human_size(totals.content_bytes), " in memory, ",
             human_size(totals.written_bytes), totals.incremental ? " added" : " on disk", ", ",
             human_duration(monotonic_now() - checkpoints.started()), ")",
             checkpoints.request().exit ? "; the job exits" : "",
             checkpoints.request().is_stop_time && !job.membership.is_attached()
                 ? cat(" after each ", human_duration(context.settings.stop_after),
                       ", until it is given --stop-after never")
                 : String());
}

// The phases that may run in the background. Returns the message for the user.
Result<String> write_and_commit(Save& save, const JobContext& context) {
  enter_next_phase();
  CR_TRY(save.write());
  enter_next_phase();
  CR_TRY(save.prepare());
  enter_next_phase();
  PhaseLog log("checkpoint");
  CR_ASSIGN(const WriteTotals totals, save.commit());
  log.finish(name_of(Phase::kCommit));
  return describe_success(context, totals);
}

[[noreturn]] void run_background_writer(Save& save, const JobContext& context) {
  const Result<String> summary = write_and_commit(save, context);
  // Success is reported at once, because the exit frees the replaced image, which is slow.
  if (summary.ok()) {
    report_checkpoint(true, *summary);
    exit_process(0);
  }
  // A failure is reported only once the unfinished image is gone.
  save.close_image();
  save.abort_other_parts(summary.error());
  if (summary.error().code == kFlagsNeededInPause) {
    log_debug("checkpoint: the save will be repeated: ", summary.error().message);
    exit_process(kWriterNeedsFlags);
  }
  if (!has_job_ended()) report_checkpoint(false, summary.error().message);
  exit_process(summary.error().code == kWriteLost && !lost_writes().empty() ? kWriterLostData
                                                                            : kWriterFailed);
}

Result<String> run_phases(Save& save, const JobContext& context) {
  CR_TRY(save.stop());
  if (save.evicts()) checkpoints.make_eviction();
  enter_next_phase();
  CR_TRY(save.capture());
  const CheckpointRequest& request = checkpoints.request();
  if (request.exit || request.in_foreground) return write_and_commit(save, context);

  const std::optional<int> writer = save.fork_writer();
  if (!writer) {
    log_debug("checkpoint: the job's memory cannot be forked, so the job waits for the write");
    return write_and_commit(save, context);
  }
  if (*writer == 0) run_background_writer(save, context);
  save.release_members({.writer = *writer});
  exit_process(0);  // No destructor may run, since the unfinished image now belongs to the writer.
}

}  // namespace

int run_saver(void* args) {
  const SaverArgs& given = *static_cast<const SaverArgs*>(args);
  sys(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  if (has_job_ended()) return 0;
  const int leaders_log = given.leaders_log;
  set_log_descriptor(leaders_log);
  const int kept[] = {given.leader_channel, leaders_log};
  become_helper(kept);
  const JobLog log;
  if (log_descriptor() != leaders_log && leaders_log != given.leader_channel)
    sys(SYS_close, leaders_log);
  // The thread that started the saver may be pinned to one CPU.
  allow_cpus(0, given.state.context.inherited.cpus);

  Save save(given, checkpoints.request());
  Result<String> summary = run_phases(save, given.state.context);
  // This frees the replaced image, or removes the unfinished one, before anyone hears the result.
  save.close_image();
  if (!summary.ok()) save.abort_other_parts(summary.error());
  if (summary.ok() && checkpoints.request().exit) save.kill_other_members();
  save.release_members(summary.ok() ? AttemptResult{.message = std::move(*summary)}
                                    : to_attempt_result(summary.error()));
  return 0;
}

}  // namespace cr
