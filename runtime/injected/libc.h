// The injected runtime cannot use the job's libc, which may be of any kind or missing. libc.cc has
// the few functions of libc that the runtime calls.
#pragma once

namespace cr {

// Must come before the first call of getauxval().
void read_auxiliary_vector();

}  // namespace cr
