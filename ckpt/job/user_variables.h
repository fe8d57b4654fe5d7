// A resumed job keeps the environment of its first start. These functions tell the user who has
// changed a variable since then, and expects the job to see the change.
#pragma once

#include "ckpt/job/settings.h"

namespace cr {

// The entries of `environment`, without those that a scheduler, a shell or a terminal has set.
Vector<String> user_variables(Environment environment);

// Warns of the entries of `first` that have another value in `now`. One that is no longer set does
// not count, since a job may be resumed from another shell.
void warn_of_changed_variables(std::span<const String> first, Environment now);

}  // namespace cr
