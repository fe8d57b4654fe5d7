// Makes a process that the tracer is about to leave an unprotected one.
#pragma once

namespace cr {

// No request reaches the process afterwards, and the journal says that it misses its changes.
void leave_job();

// Notes the marker that leave_job() is to unmap.
void set_own_marker(long address);

}  // namespace cr
