// Implements --requeue with Slurm's scontrol. Slurm sends the same signal for a preemption, a time
// limit and a cancellation, so ckpt has to ask the controller which of them has happened.
#include "ckpt/job/option_values.h"
#include "ckpt/job/scheduler.h"
#include "ckpt/job/scontrol.h"

namespace cr {
namespace {

// Whether the job ended because its grace time ran out. A job that is cancelled during its grace
// time has a PreemptTime too, but ends earlier. scontrol does not show grace time that comes from a
// QOS, so a job that had such time counts as cancelled.
bool ended_by_preemption(Text description, uint64_t grace_time) {
  const std::optional<uint64_t> preempted = number_in(description, "PreemptTime");
  const std::optional<uint64_t> ended = number_in(description, "EndTime");
  if (!preempted || !ended) return false;
  return grace_time > 0 ? *ended >= *preempted + grace_time : *ended <= *preempted + 1;
}

Result<uint64_t> grace_time_of(Text description, Environment environment) {
  if (!number_in(description, "PreemptTime")) return 0;
  const String name(field_of(description, "Partition"));
  CR_ASSIGN(const String partition,
            scontrol({"scontrol", "--all", "show", "partition", name}, environment));
  return number_in(partition, "GraceTime").value_or(0);
}

Status requeue(Environment environment) {
  CR_ASSIGN(const SlurmJob job, show_own_job(environment));
  const auto& [id, description] = job;
  const Text restarts = find_variable(environment, "SLURM_RESTART_COUNT").value_or("");
  CR_ASSIGN(const uint64_t grace_time, grace_time_of(description, environment));
  switch (decide_requeue(description, parse_unsigned(restarts).value_or(0), grace_time)) {
    case RequeueDecision::kRequeuedAlready:
      log_info("Slurm has requeued job ", id);
      return {};
    case RequeueDecision::kCancelled:
      log_info("job ", id, " was cancelled, so it is not requeued; submit it again to resume it");
      return {};
    case RequeueDecision::kUnknown:
      return failure("scontrol does not show its state");
    case RequeueDecision::kRequeue:
      break;
  }
  // Log first, because the requeue may end this process.
  log_info("asking Slurm to requeue job ", id);
  return scontrol({"scontrol", "requeue", id}, environment);
}

// Recognises Slurm's messages for a controller that is busy or unreachable. Its other errors are
// permanent.
bool is_transient(const Error& error) {
  const String message = lower_case(error.message);
  for (Text sign : {"timed out", "timeout", "unable to contact", "connect", "zero bytes",
                    "temporarily", "try again", "standby", "backup", "no answer"}) {
    if (message.find(sign) != String::npos) return true;
  }
  return false;
}

// Each attempt reads the job's state again, because the job may have been cancelled, or an earlier
// attempt may have succeeded after all.
Status requeue_with_retries(Environment environment) {
  const int64_t deadline = monotonic_now() + kControllerTimeout;
  for (int64_t pause = 250 * kMillisecond;; pause = std::min(2 * pause, 15 * kSecond)) {
    Status requeued = requeue(environment);
    if (requeued.ok() || !is_transient(requeued.error()) || monotonic_now() > deadline)
      return requeued;
    log_warning(requeued.error().message, "; trying again");
    sleep_for(pause);
  }
}

}  // namespace

Vector<String> slurm_environment(Environment environment) {
  Vector<String> entries = {"SLURM_TIME_FORMAT=%s"};
  Text names =
      "PATH LD_LIBRARY_PATH SLURM_CONF SLURM_CONF_SERVER SLURM_JOB_ID SLURM_JOBID "
      "SLURM_ARRAY_JOB_ID SLURM_ARRAY_TASK_ID SLURM_RESTART_COUNT";
  while (!names.empty()) {
    const Text name = take_word(names);
    if (const auto value = find_variable(environment, name))
      entries.push_back(cat(name, '=', *value));
  }
  return entries;
}

RequeueDecision decide_requeue(Text description, uint64_t restart_count, uint64_t grace_time) {
  const Text state = field_of(description, "JobState");
  if (state.empty()) return RequeueDecision::kUnknown;
  const uint64_t restarts = number_in(description, "Restarts").value_or(0);
  if (restarts > restart_count || state == "PENDING" || state.starts_with("REQUEUE")) {
    return RequeueDecision::kRequeuedAlready;
  }
  if (state == "CANCELLED") return RequeueDecision::kCancelled;
  for (const Text alive : {"RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"}) {
    if (state == alive) return RequeueDecision::kRequeue;
  }
  if (state == "TIMEOUT" || state == "PREEMPTED") return RequeueDecision::kRequeue;
  // The state is COMPLETING, which hides the final state, so infer that from other fields.
  const bool preempted = ended_by_preemption(description, grace_time);
  const bool timed_out = field_of(description, "Reason") == "TimeLimit";
  return preempted || timed_out ? RequeueDecision::kRequeue : RequeueDecision::kCancelled;
}

Status requeue_after_eviction(const JobContext& context) {
  if (!context.settings.requeue) return {};
  const Vector<char*> environment = c_strings(context.scheduler_environment);
  const String id = slurm_job_id(environment.data());
  if (id.empty()) {
    log_warning("--requeue does nothing outside a Slurm job; start the job again to resume it");
    return {};
  }
  const Status requeued = requeue_with_retries(environment.data());
  if (requeued.ok()) return {};
  return failure("cannot requeue job ", id, ": ", requeued.error().message,
                 "; the image is on disk, so submit the job again to resume it");
}

}  // namespace cr
