// Assertions for the fuzz targets. A failed assertion traps, which libFuzzer reports as a finding.
#pragma once

#include "ckpt/base/text.h"
#include "ckpt/sys/log.h"

namespace cr {

inline void expect(bool holds, Text property) {
  if (holds) return;
  write_log_line("expected that ", property);
  __builtin_trap();
}

// Messages are printed on a terminal, so they must be free of control characters whatever the input
// was.
inline void expect_printable(Text message) {
  for (const char byte : message) {
    expect(byte == '\n' || (static_cast<uint8_t>(byte) >= ' ' && byte != '\x7f'),
           "no control character is printed");
  }
}

// Returns whether `status` is a success, and checks that the message of a failure is printable.
inline bool passed(const Status& status) {
  if (!status.ok()) expect_printable(status.error().message);
  return status.ok();
}

}  // namespace cr
