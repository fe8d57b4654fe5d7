// Condor's restart() for Fortran. It has a file to itself, because a program may define either
// restart or restart_ for its own use.
#include <ckpt/condor.h>

#include "runtime/core/job.h"

CR_EXPORT void restart_() { restart(); }
