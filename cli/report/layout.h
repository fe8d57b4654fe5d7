// Formats tables, bars, sizes and times for the reports that the command prints.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

class Table {
 public:
  // `alignments` has one letter for each column: 'l' for left or 'r' for right.
  explicit Table(Text alignments) : alignments_(alignments) {}

  // The cells must have passed through printable(). A row may have fewer cells than the table has
  // columns.
  void add(Vector<String> cells) { rows_.push_back(std::move(cells)); }
  String render(Text indent = "  ") const;

 private:
  Text alignments_;
  Vector<Vector<String>> rows_;
};

// How many of `count` rows to show: `usual`, or every row if `all` is set. A single extra row is
// shown too, since a summary line in its place would save nothing.
size_t rows_to_show(size_t count, size_t usual, bool all);
// The line that stands for `hidden` rows, or an empty string if there are none.
String more_line(size_t hidden, Text indent = "  ");

// A bar that is solid up to the value `solid` and shaded up to `shaded`. The value `full` fills its
// whole width.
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
