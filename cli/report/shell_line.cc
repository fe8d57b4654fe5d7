#include "cli/report/shell_line.h"

#include <algorithm>
#include <cctype>

#include "ckpt/base/text.h"

namespace cr {
namespace {

bool is_plain(unsigned char letter) {
  return std::isalnum(letter) != 0 ||
         Text("%+,-./:=@_").find(static_cast<char>(letter)) != Text::npos;
}

String shell_word(const String& word) {
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  String without_backslashes = word;
  std::ranges::replace(without_backslashes, '\\', '/');
  const bool needs_escapes = printable(without_backslashes) != without_backslashes;
  String quoted = needs_escapes ? "$'" : "'";
  for (const char letter : needs_escapes ? printable(word) : word)
    quoted += letter != '\'' ? String(1, letter) : needs_escapes ? R"(\')" : R"('\'')";
  return quoted + '\'';
}

}  // namespace

String shell_line(const Vector<String>& words) {
  String line;
  for (const String& word : words) line += cat(' ', shell_word(word));
  return line;
}

}  // namespace cr
