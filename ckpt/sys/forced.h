// Lets tests take the paths that this host would not: CKPT_FORCE=no-pagemap-scan,no-userns.
#pragma once

#include "ckpt/sys/containers.h"

namespace cr {

void set_forced(Text comma_separated_names);
bool forced(Text name);

}  // namespace cr
