// Reserves the memory that a process needs to take part in a checkpoint.
#pragma once

namespace cr {

// Running out of arena would end the job, so a checkpoint begins by reserving all that this process
// can need to describe itself. False if the job's limits do not leave that much.
bool reserve_working_memory();

}  // namespace cr
