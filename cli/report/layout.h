// Laying out reports for a terminal.
#pragma once

#include "ckpt/sys/result.h"

namespace cr {

class Table {
 public:
  // One letter for each column: 'l' or 'r'.
  explicit Table(Text alignments) : alignments_(alignments) {}

  // The cells must be printable already. A row may be short.
  void add(Vector<String> cells) { rows_.push_back(std::move(cells)); }
  String render(Text indent = "  ") const;

 private:
  Text alignments_;
  Vector<Vector<String>> rows_;
};

// How many of a list's rows to show. A summary in place of one row would save nothing.
size_t rows_to_show(size_t count, size_t usual, bool all);
String more_line(size_t hidden, Text indent = "  ");  // Empty if none is.

// Solid up to `solid` and shaded up to `shaded`, where `full` fills the width.
String bar(uint64_t solid, uint64_t shaded, uint64_t full);
String bar_legend(Text solid, Text shaded);

String counted(uint64_t count, Text one, Text many = {});  // "1 thread", "2 threads"
String signed_size(int64_t bytes);                         // "+1.5 GiB"
String hex_address(uint64_t address);                      // "0x7f00"
String utc_time(int64_t realtime);                         // "2031-01-31T12:00:00Z"
String joined(std::span<const String> words, Text separator);
// Fills lines of about 80 columns, and starts all but the first with `indent`.
String wrapped(Text text, Text indent);

// Writes to stdout, and reports a full disk.
Status print(Text text);

}  // namespace cr
