// Condor's functions that defer checkpoints, and a stub for its control of warnings.
#include <ckpt/condor.h>

#include "runtime/core/job.h"

CR_EXPORT void _condor_ckpt_disable() { ckpt_disable(); }
CR_EXPORT void _condor_ckpt_enable() { ckpt_enable(); }
CR_EXPORT int _condor_warning_config(const char* /*kind*/, const char* /*mode*/) { return 1; }
