// stdio writes and closes by calls inside glibc, which no wrapper sees. It makes them through
// tables of functions that glibc exports, so the runtime puts functions of its own there.
#pragma once

namespace cr {

// At start. Returns false if this libc's tables are not as expected.
bool hook_stdio();

// Since glibc 2.37, dprintf() writes without those tables.
bool does_dprintf_use_stdio();

}  // namespace cr
