// Apart from restart(), since a program may have either name for its own use.
#include <ckpt/condor.h>

#include "runtime/core/job.h"

CR_EXPORT void restart_() { restart(); }
