// Declares the functions that the runtime exports for the Condor library, in addition to those of
// ckpt.h. api.cc defines both sets.
#pragma once

#include "runtime/core/job.h"

// Resumes the job in the image at `path` in place of this one. A null path means the job's own
// image. Returns CKPT_FAILED if it is refused, as it always is in a job that has a supervisor.
CR_EXPORT int ckpt_resume_from(const char* path);

// Sets an option of the running job, named as on the command line. Returns 0 or CKPT_FAILED.
CR_EXPORT int ckpt_set_option(const char* name, const char* value);
