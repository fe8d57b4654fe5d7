#include "cli/report/layout.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>

#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"

namespace cr {
namespace {

size_t width_of(Text text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

struct Blocks {
  Text solid;
  Text shaded;
};

Blocks blocks_for_locale() {
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): one thread.
    if (value == nullptr || *value == '\0') continue;
    const Text locale = value;
    if (locale.find("UTF") != Text::npos || locale.find("utf") != Text::npos) return {"█", "░"};
    break;
  }
  return {"#", "-"};
}

}  // namespace

String Table::render(Text indent) const {
  // One long name does not push the other rows apart.
  constexpr size_t kWidest = 56;
  Vector<size_t> widths(alignments_.size());
  for (const Vector<String>& row : rows_) {
    for (size_t i = 0; i < row.size(); i++) {
      if (width_of(row[i]) <= kWidest) widths[i] = std::max(widths[i], width_of(row[i]));
    }
  }
  String out;
  for (const Vector<String>& row : rows_) {
    String line(indent);
    for (size_t i = 0; i < row.size(); i++) {
      if (widths[i] == 0 && row[i].empty()) continue;
      const String padding(widths[i] - std::min(widths[i], width_of(row[i])), ' ');
      line += alignments_[i] == 'r' ? cat(padding, row[i], "  ") : cat(row[i], padding, "  ");
    }
    line.erase(line.find_last_not_of(' ') + 1);
    out += cat(line, '\n');
  }
  return out;
}

size_t rows_to_show(size_t count, size_t usual, bool all) {
  return all || count <= usual + 1 ? count : usual;
}

String more_line(size_t hidden, Text indent) {
  return hidden == 0 ? "" : cat(indent, "... and ", hidden, " more (--all lists them)\n");
}

String bar(uint64_t solid, uint64_t shaded, uint64_t full) {
  constexpr double kWidth = 20;
  const auto cells = [&](uint64_t size) {
    const double share = static_cast<double>(size) / static_cast<double>(std::max(full, size) + 1);
    return (static_cast<int>(2 * share * kWidth) + 1) / 2;  // std::lround() would load libm.
  };
  const Blocks blocks = blocks_for_locale();
  String out;
  for (int i = 0; i < cells(std::max(solid, shaded)); i++) {
    out += i < cells(solid) ? blocks.solid : blocks.shaded;
  }
  return out;
}

String bar_legend(Text solid, Text shaded) {
  const Blocks blocks = blocks_for_locale();
  return cat(blocks.solid, ' ', solid, ' ', blocks.shaded, ' ', shaded);
}

String counted(uint64_t count, Text one, Text many) {
  return cat(count, ' ', count == 1 ? String(one) : many.empty() ? cat(one, 's') : String(many));
}

String signed_size(int64_t bytes) {
  if (bytes == 0) return "0";
  const auto bits = static_cast<uint64_t>(bytes);
  return bytes < 0 ? cat('-', human_size(0 - bits)) : cat('+', human_size(bits));
}

String hex_address(uint64_t address) { return cat("0x", Hex{address}); }

String utc_time(int64_t realtime) {
  const time_t seconds = realtime / kSecond;
  tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", &parts)};
}

String joined(std::span<const String> words, Text separator) {
  String out;
  for (const String& word : words) out += &word == words.data() ? word : cat(separator, word);
  return out;
}

String wrapped(Text text, Text indent) {
  constexpr size_t kColumns = 80;
  String out;
  size_t column = indent.size();
  for (Text word = take_word(text); !word.empty(); word = take_word(text)) {
    if (!out.empty()) {
      const bool fits = column + width_of(word) < kColumns;
      out += fits ? " " : cat('\n', indent);
      column = fits ? column + 1 : indent.size();
    }
    out += word;
    column += width_of(word);
  }
  return out;
}

Status print(Text text) { return write_all(STDOUT_FILENO, bytes_of(text), "standard output"); }

}  // namespace cr
