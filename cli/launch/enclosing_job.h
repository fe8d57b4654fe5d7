// Finds the job to which the ckpt command itself belongs, as when a job's script runs `ckpt save`.
#pragma once

#include <unistd.h>

#include <cstdlib>

#include "ckpt/proc/stat.h"
#include "ckpt/protocol/membership.h"

namespace cr {

// Returns the current membership; the runtime updates the variable at each restart. The ancestry is
// checked too, because tools such as sbatch copy the variable to processes outside the job.
inline std::optional<Membership> enclosing_job() {
  const char* value = std::getenv(kMembershipVariable.data());
  const std::optional<Membership> job = value != nullptr ? parse_membership(value) : std::nullopt;
  return job && check_ancestry(getpid(), job->ancestor()) == Ancestry::kDescendant ? job
                                                                                   : std::nullopt;
}

}  // namespace cr
