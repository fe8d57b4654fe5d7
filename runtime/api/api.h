// Declares the functions that the runtime exports for the Condor library and the Python module, in
// addition to those of ckpt.h. api.cc defines both sets.
#pragma once

#include "runtime/core/job.h"

// Resumes the job in the image at `path` in place of this one. A null path means the job's own
// image. Returns CKPT_FAILED if it is refused, as it always is in a job that has a supervisor.
CR_EXPORT int ckpt_resume_from(const char* path);

// Sets an option of the running job, named as on the command line. Returns 0 or CKPT_FAILED.
CR_EXPORT int ckpt_set_option(const char* name, const char* value);

// From now on a checkpoint that the process has not called for waits, and its first thread gets
// `signal`. While ckpt_is_wanted(), the process should then run its hooks around ckpt_proceed(),
// which returns as ckpt() does.
CR_EXPORT void ckpt_hold(int signal);
CR_EXPORT int ckpt_is_wanted();
CR_EXPORT int ckpt_proceed();
