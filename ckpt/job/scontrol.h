// Runs Slurm's scontrol and reads its output. `environment` is a JobContext's
// scheduler_environment.
#pragma once

#include "ckpt/job/settings.h"
#include "ckpt/sys/clock.h"

namespace cr {

// How long a requeue is retried while Slurm's controller is busy or failing over.
inline constexpr int64_t kControllerTimeout = 2 * kMinute;

Result<String> find_slurm_command(Text name, Environment environment);

// `command` begins with "scontrol" or "squeue". Returns the output, in which times are seconds
// since 1970.
Result<String> scontrol(const Vector<String>& command, Environment environment);

// The value of `key` in scontrol's output.
Text field_of(Text description, Text key);
std::optional<uint64_t> number_in(Text description, Text key);

struct SlurmJob {
  String id;           // In the form that Slurm's commands take.
  String description;  // The output of `scontrol show job`.
};

Result<SlurmJob> show_own_job(Environment environment);

}  // namespace cr
