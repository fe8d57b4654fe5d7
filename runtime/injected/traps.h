// The answers to a diverted call.
#pragma once

#include "ckpt/protocol/tracing.h"

namespace cr {

inline constexpr Trap kRepeatCall{.kind = TrapKind::kRepeatCall};

inline Trap returning(long result) {
  Trap trap{.kind = TrapKind::kReturn};
  trap.word = result;
  return trap;
}

// For the result of a wrapper, which is in libc's form.
inline Trap returning_like_libc(long result) { return returning(result == -1 ? -errno : result); }

}  // namespace cr
