// Tests the formatting and parsing of text.
#include "ckpt/base/text.h"

#include <gtest/gtest.h>

#include "ckpt/sys/clock.h"

namespace cr {
namespace {

TEST(Text, JoinsWordsAndNumbers) {
  EXPECT_EQ(cat("a", ' ', -12, ' ', Hex{255}, ' ', UINT64_MAX), "a -12 ff 18446744073709551615");
  EXPECT_EQ(cat(INT64_MIN), "-9223372036854775808");
}

TEST(Text, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(printable("résumé 結果"), "résumé 結果");
  EXPECT_EQ(printable("a\nb\x1b[0m\\"), "a\\nb\\x1b[0m\\\\");
  EXPECT_EQ(printable("\xc2\x9b\xff\xed\xa0\x80\xe7"), "\\xc2\\x9b\\xff\\xed\\xa0\\x80\\xe7");
}

TEST(Text, ParsesWholeNumbersOnly) {
  EXPECT_EQ(parse_unsigned("7fF", 16), 0x7ffU);
  EXPECT_EQ(parse_signed("-9223372036854775808"), INT64_MIN);
  for (Text bad : {"", "12x", "-1", " 1", "18446744073709551616"}) {
    EXPECT_FALSE(parse_unsigned(bad)) << bad;
  }
}

TEST(Text, FormatsSizesAndDurations) {
  EXPECT_EQ(human_size(1023), "1023 B");
  EXPECT_EQ(human_size(3 << 29), "1.5 GiB");
  EXPECT_EQ(human_duration(3449 * kMillisecond), "3.4 s");
  EXPECT_EQ(human_duration(90 * kMinute), "1 h 30 min");
}

}  // namespace
}  // namespace cr
