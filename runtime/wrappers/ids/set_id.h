// Wrappers of setuid() and related calls. The kernel keeps credentials per thread, and glibc
// changes them in all threads by signalling each under its cached id. After a restart with new ids
// those signals would go astray, so the wrappers ask each thread themselves.
#pragma once

#include <cstdint>

namespace cr {

// Handles RequestKind::kSetId: makes the pending change of credentials in the calling thread.
void serve_set_id_request(uint64_t value);

}  // namespace cr
