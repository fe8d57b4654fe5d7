// Fuzzes every parser of files in /proc. The job chooses the names that appear in those files, so
// they may contain anything.
#include <tuple>

#include "ckpt/proc/maps.h"
#include "ckpt/proc/stat.h"
#include "ckpt/state/files/locks.h"
#include "ckpt/state/kind/fdinfo.h"
#include "ckpt/state/process/timers.h"
#include "fuzz/expect.h"

namespace cr {
namespace {

void fuzz(Text input) {
  if (const auto entries = parse_maps(input); passed(entries)) {
    for (const MapsEntry& entry : *entries) {
      expect(!entry.range.empty(), "a mapping has a size");
      std::ignore = entry.has_flag("gd");
      expect_printable(printable(entry.name));
    }
  }
  if (const auto stat = parse_stat(input); passed(stat)) expect_printable(printable(stat->name));
  passed(parse_posix_timers(input));
  parse_lock(input);
  number_field(input, "eventfd-count", 16);
  number_after(input, "tfd:", 10);
}

}  // namespace
}  // namespace cr

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  cr::fuzz(cr::text_of({data, size}));
  return 0;
}
