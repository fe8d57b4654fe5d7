// A property that must hold for every input. A fuzzer takes the abort for a finding.
#pragma once

#include "ckpt/sys/log.h"
#include "ckpt/sys/text.h"

namespace cr {

inline void expect(bool holds, Text property) {
  if (holds) return;
  write_log_line("expected that ", property);
  __builtin_trap();
}

// Messages go to a terminal, whatever the input was.
inline void expect_printable(Text message) {
  for (const char byte : message) {
    expect(byte == '\n' || (static_cast<uint8_t>(byte) >= ' ' && byte != '\x7f'),
           "no control character is printed");
  }
}

// Whether the step succeeded.
inline bool passed(const Status& status) {
  if (!status.ok()) expect_printable(status.error().message);
  return status.ok();
}

}  // namespace cr
