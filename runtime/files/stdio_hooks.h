// Intercepts the reads, writes and closes of stdio, which happen inside glibc where no wrapper sees
// them. stdio makes them through function tables that glibc exports, so the runtime replaces those
// entries.
#pragma once

namespace cr {

// Call this at startup. Returns false if this libc's tables are not as expected.
bool hook_stdio();

// Since glibc 2.37, dprintf() writes without those tables.
bool does_dprintf_use_stdio();

}  // namespace cr
