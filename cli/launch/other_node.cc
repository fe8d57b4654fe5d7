#include "cli/launch/other_node.h"

#include <unistd.h>

#include "ckpt/job/scheduler.h"
#include "ckpt/job/scontrol.h"

namespace cr {
namespace {

constexpr int kMaxRequeues = 5;

// With an empty `node`, any node will do.
Status requeue_away_from(Text node, const StepLog& steps, Environment environment) {
  int count = 1;
  const auto event = [&] { return cat("was-sent-back-", count); };
  while (steps.has(event())) count++;
  if (count > kMaxRequeues)
    return failure("it has been sent back ", kMaxRequeues, " times already");
  CR_ASSIGN(const SlurmJob job, show_own_job(environment));
  // The job may have been cancelled or requeued while its image was being checked.
  if (field_of(job.description, "JobState") != "RUNNING")
    return failure("Slurm has ended this run");
  CR_TRY(steps.add(event()));
  log_info("asking Slurm to requeue job ", job.id, node.empty() ? "" : " for another node than ",
           printable(node));
  // The requeue sends TERM. Slurm changes the excluded nodes only of a job that is pending, and
  // does not start the job again while this process lives.
  change_signal_mask(SIG_BLOCK, kAllSignals);
  CR_TRY(scontrol({"scontrol", "requeue", job.id}, environment));
  if (node.empty()) return {};
  const Text excluded = field_of(job.description, "ExcNodeList");
  const String nodes =
      excluded.empty() || excluded == "(null)" ? String(node) : cat(excluded, ',', node);
  const Result<String> updated = scontrol(
      {"scontrol", "update", cat("JobId=", job.id), cat("ExcNodeList=", nodes)}, environment);
  if (!updated.ok()) log_warning("the job may come back to this node: ", updated.error().message);
  return {};
}

}  // namespace

void requeue_for_another_node(const JobContext& context, const StepLog& steps, Text node) {
  if (node.empty()) node = find_variable(environ, "SLURMD_NODENAME").value_or("");
  if (!context.settings.requeue || node.empty() || slurm_job_id(environ).empty()) return;
  const Vector<char*> environment = c_strings(context.scheduler_environment);
  if (const Status requeued = requeue_away_from(node, steps, environment.data()); !requeued.ok()) {
    log_warning("the job is not requeued: ", requeued.error().message,
                "; submit it again with a --constraint or a --nodelist that suits it");
  }
}

void requeue_after_lost_node(const JobContext& context, const StepLog& steps) {
  if (!context.settings.requeue) return;
  const Vector<char*> environment = c_strings(context.scheduler_environment);
  if (const Status requeued = requeue_away_from({}, steps, environment.data()); !requeued.ok())
    log_info("ckpt does not requeue the job: ", requeued.error().message);
}

}  // namespace cr
