// Parses numbers in /proc/PID/fdinfo.
#pragma once

#include "ckpt/base/text.h"

namespace cr {

// Parses a field that has its own line, such as "ticks: 3".
inline std::optional<uint64_t> number_field(Text info, Text key, unsigned base) {
  return parse_unsigned(find_field(info, key).value_or(""), base);
}

// Parses a field within a line, such as "tfd: 5 events: 19 ino:3f". `key` includes the colon.
inline std::optional<uint64_t> number_after(Text line, Text key, unsigned base) {
  const size_t at = line.find(key);
  if (at == Text::npos) return {};
  line.remove_prefix(at + key.size());
  return parse_unsigned(take_word(line), base);
}

// A device number in the kernel's internal encoding, which fdinfo uses and stat() does not.
inline uint64_t kernel_device_number(uint64_t major, uint64_t minor) { return major << 20 | minor; }

}  // namespace cr
