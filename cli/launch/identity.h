// What tells one job from another that would use the same image.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// Adds the array task and the file on stdin to the options of a job that is about to start.
void record_identity(JobContext& context);

// Refuses the image of another command line, task or standard input.
Status check_same_job(const JobContext& saved, const JobContext& given);

// Tells the steps of one script apart.
uint64_t hash_of_step(const JobContext& context);

String quote_line(const Vector<String>& command);

}  // namespace cr
