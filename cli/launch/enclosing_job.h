// The command may itself be one of a job's processes.
#pragma once

#include <unistd.h>

#include <cstdlib>

#include "ckpt/job/membership.h"
#include "ckpt/sys/proc_stat.h"

namespace cr {

// As it is now: the runtime renews the variable at a restart. The variable alone proves nothing,
// since sbatch and its like copy the environment.
inline std::optional<Membership> enclosing_job() {
  const char* value = std::getenv(kMembershipVariable.data());
  const std::optional<Membership> job = value != nullptr ? parse_membership(value) : std::nullopt;
  return job && kinship(getpid(), job->ancestor()) == Kinship::kDescendant ? job : std::nullopt;
}

}  // namespace cr
