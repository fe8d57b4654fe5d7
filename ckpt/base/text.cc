#include "ckpt/base/text.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace cr {
namespace {

constexpr Text kDigits = "0123456789abcdef";
constexpr Text kBlanks = " \t\n\r";

void append_digits(String& out, uint64_t value, int base) {
  char digits[20];
  out.append(digits, std::to_chars(digits, std::end(digits), value, base).ptr - digits);
}

// C1 controls, line separators and direction overrides act on a terminal as C0 controls do.
bool is_control(uint32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

// The length of the printable UTF-8 character that starts `text`, or 0.
size_t printable_length(Text text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return is_control(lead) ? 0 : 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (text.size() < length) return 0;
  uint32_t code = lead & (0xffU >> (length + 1));
  for (size_t i = 1; i < length; i++) {
    const auto next = static_cast<uint8_t>(text[i]);
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3fU);
  }
  constexpr std::array<uint32_t, 5> kShortest = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return code < kShortest[length] || code > 0x10ffff || surrogate || is_control(code) ? 0 : length;
}

String with_one_decimal(uint64_t value, uint64_t unit, Text name) {
  const uint64_t tenths = value / unit * 10 + (value % unit * 10 + unit / 2) / unit;
  return cat(tenths / 10, '.', tenths % 10, ' ', name);
}

}  // namespace

void append(String& out, Text text) { out.append(text); }
void append(String& out, char letter) { out += letter; }
void append(String& out, Hex number) { append_digits(out, number.value, 16); }

void append_decimal(String& out, uint64_t magnitude, bool negative) {
  if (negative) out += '-';
  append_digits(out, magnitude, 10);
}

String printable(Text name) {
  String out;
  while (!name.empty()) {
    const size_t length = printable_length(name);
    const auto byte = static_cast<uint8_t>(name[0]);
    if (byte == '\\') {
      out += "\\\\";
    } else if (byte == '\n') {
      out += "\\n";
    } else if (length == 0) {
      out += cat("\\x", kDigits[byte >> 4], kDigits[byte & 15]);
    } else {
      out.append(name.data(), length);
    }
    name.remove_prefix(std::max<size_t>(length, 1));
  }
  return out;
}

String quote(Text name) { return cat('\'', printable(name), '\''); }

String human_size(uint64_t bytes) {
  constexpr std::array<Text, 5> kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB"};
  if (bytes < 1024) return cat(bytes, " B");
  size_t index = 0;
  uint64_t unit = 1024;
  for (; bytes / unit >= 1024 && index + 1 < kUnits.size(); index++) unit *= 1024;
  return with_one_decimal(bytes, unit, kUnits[index]);
}

String human_duration(int64_t nanoseconds) {
  const auto millis = static_cast<uint64_t>(std::max<int64_t>(nanoseconds, 0)) / 1000000;
  const uint64_t minutes = millis / 60000;
  if (millis < 1000) return cat(millis, " ms");
  if (minutes == 0) return with_one_decimal(millis, 1000, "s");
  if (minutes < 60) return cat(minutes, " min ", millis / 1000 % 60, " s");
  if (minutes / 60 < 48) return cat(minutes / 60, " h ", minutes % 60, " min");
  return cat(minutes / 60 / 24, " days ", minutes / 60 % 24, " h");
}

std::optional<uint64_t> parse_unsigned(Text text, unsigned base) {
  if (text.empty()) return std::nullopt;
  uint64_t value = 0;
  for (char letter : text) {
    unsigned digit = base;
    if (letter >= '0' && letter <= '9') digit = letter - '0';
    if ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'f') digit = (letter | 0x20) - 'a' + 10;
    if (digit >= base || __builtin_mul_overflow(value, base, &value) ||
        __builtin_add_overflow(value, digit, &value)) {
      return std::nullopt;
    }
  }
  return value;
}

std::optional<int64_t> parse_signed(Text text) {
  const bool negative = text.starts_with('-');
  if (negative) text.remove_prefix(1);
  const std::optional<uint64_t> magnitude = parse_unsigned(text);
  if (!magnitude || *magnitude > uint64_t{INT64_MAX} + (negative ? 1 : 0)) return std::nullopt;
  return static_cast<int64_t>(negative ? 0 - *magnitude : *magnitude);
}

Text take_until(Text& rest, char separator) {
  const size_t length = std::min(rest.find(separator), rest.size());
  const Text taken(rest.data(), length);
  rest.remove_prefix(std::min(length + 1, rest.size()));
  return taken;
}

Text take_word(Text& rest) {
  const auto is_blank = [](char c) { return c == ' ' || c == '\t' || c == '\n' || c == '\r'; };
  while (!rest.empty() && is_blank(rest.front())) rest.remove_prefix(1);
  size_t length = 0;
  while (length < rest.size() && !is_blank(rest[length])) length++;
  const Text word(rest.data(), length);
  rest.remove_prefix(std::min(length + 1, rest.size()));
  return word;
}

Text trim(Text text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::optional<Text> find_field(Text lines, Text key) {
  while (!lines.empty()) {
    const Text line = take_until(lines, '\n');
    if (line.size() > key.size() && line.starts_with(key) && line[key.size()] == ':') {
      return trim(line.substr(key.size() + 1));
    }
  }
  return std::nullopt;
}

Vector<char*> c_strings(const Vector<String>& words) {
  Vector<char*> pointers;
  for (const String& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

Text base_name(Text path) { return path.substr(path.rfind('/') + 1); }

Text directory_name(Text path) {
  const size_t slash = path.rfind('/');
  return slash == Text::npos ? "." : path.substr(0, std::max<size_t>(slash, 1));
}

}  // namespace cr
