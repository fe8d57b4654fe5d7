// Builds and parses text without stdio or locales.
#pragma once

#include <concepts>
#include <optional>

#include "ckpt/base/containers.h"

namespace cr {

struct Hex {
  uint64_t value;
};

void append(String& out, Text text);
void append(String& out, char letter);
void append(String& out, Hex number);  // Without a prefix.
void append_decimal(String& out, uint64_t magnitude, bool negative);

template <std::integral T>
void append(String& out, T number) {
  const auto bits = static_cast<uint64_t>(number);
  const bool negative = std::is_signed_v<T> && static_cast<int64_t>(bits) < 0;
  append_decimal(out, negative ? 0 - bits : bits, negative);
}

// Joins text and numbers: cat("/proc/", pid, "/maps").
template <class... Parts>
String cat(const Parts&... parts) {
  String out;
  (append(out, parts), ...);
  return out;
}

// Escapes control characters, backslashes and invalid UTF-8. Every name that comes from a job
// passes through this, or through quote(), on its way to a terminal.
String printable(Text name);
String quote(Text name);

String human_size(uint64_t bytes);           // "1.5 GiB"
String human_duration(int64_t nanoseconds);  // "12 ms", "3.4 s", "1 h 30 min"

// Both return nothing unless all of `text` is a number that fits the result.
std::optional<uint64_t> parse_unsigned(Text text, unsigned base = 10);
std::optional<int64_t> parse_signed(Text text);

// take_until() removes the text before `separator` from `rest`, and returns that text. take_word()
// skips white space, and does the same for the next word. Both also remove the separator.
Text take_until(Text& rest, char separator);
Text take_word(Text& rest);

Text trim(Text text);

// Finds the first line that starts with `key` and a colon, as in /proc/PID/status, and returns the
// rest of that line, trimmed.
std::optional<Text> find_field(Text lines, Text key);

// An array for execve(): pointers into `words`, and then a null pointer.
Vector<char*> c_strings(const Vector<String>& words);

Text base_name(Text path);
Text directory_name(Text path);  // "." if there is no slash.

}  // namespace cr
