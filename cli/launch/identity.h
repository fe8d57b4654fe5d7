// Tells a job from another that would use the same image. A job's identity is its command line, its
// task in a scheduler's job array or its MPI rank, and the file on its standard input.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// The image's name if --image is not given, such as "sim-9f86d081884c-task5.ckpt".
Result<String> default_image(const Vector<String>& command);

// Records the array task and the file on standard input in the context of a job that is about to
// start.
void record_identity(JobContext& context);

// Refuses the image of another command line, task or standard input. A task or an input file that
// only one of the two has is no conflict.
Status check_same_job(const JobContext& saved, const JobContext& given);

// A hash that tells apart the `ckpt run` lines of one batch script.
uint64_t hash_of_step(const JobContext& context);

String quote_line(const Vector<String>& command);

}  // namespace cr
