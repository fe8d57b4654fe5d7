#include "cli/launch/queued_jobs.h"

#include <unistd.h>

#include "ckpt/job/scheduler.h"
#include "ckpt/job/scontrol.h"

namespace cr {

void QueuedJobs::ask_slurm() {
  const Vector<String> variables = slurm_environment(environ);
  const Vector<char*> environment = c_strings(variables);
  if (!find_slurm_command("squeue", environment.data()).ok()) return;
  const Result<String> queue = scontrol(
      {"squeue", "--noheader", "--all", "--array", "--format=%i", cat("--user=", getuid())},
      environment.data());
  if (!queue.ok()) {
    // A host may have Slurm's commands and no cluster.
    is_queue_unknown_ = queue.error().message.find("configuration") == String::npos;
    if (is_queue_unknown_) log_warning("every Slurm job counts as queued: ", queue.error().message);
    return;
  }
  for (Text rest = *queue; !rest.empty();) slurm_ids_.emplace(take_word(rest));
}

bool QueuedJobs::contains(const String& job) {
  constexpr Text kSlurm = "Slurm job ";
  if (known_.contains(job)) return true;
  if (!job.starts_with(kSlurm)) return false;
  if (!std::exchange(has_asked_, true)) ask_slurm();
  Text id = Text(job).substr(kSlurm.size());
  return is_queue_unknown_ || slurm_ids_.contains(take_word(id));
}

}  // namespace cr
