// Lets a wrapper read several values that a restart changes, such as a clock and its offset, and
// get a consistent result without blocking signals.
#pragma once

#include "runtime/core/job.h"

namespace cr {

// Repeats `read` until it has run from start to end with no restart in between.
template <class Read>
auto without_restart(Read read) {
  for (;;) {
    const uint32_t serial = resume_serial;
    const auto result = read();
    if (serial == resume_serial) return result;
  }
}

}  // namespace cr
