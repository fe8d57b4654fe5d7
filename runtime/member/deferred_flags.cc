#include "runtime/member/deferred_flags.h"

#include <sys/mman.h>

#include <algorithm>

#include "ckpt/sys/file.h"

namespace cr {
namespace {

constexpr uint64_t kLeastResidentSize = 32 * kMiB;

// Memory that is shared with files or other processes is captured during the pause, which needs its
// flags.
bool needs_flags_at_once(const Mapping& mapping) {
  return mapping.backing == Backing::kFile || mapping.backing == Backing::kSystemV;
}

Vector<Range> ranges_of(std::span<const Mapping> mappings) {
  Vector<Range> ranges;
  for (const Mapping& mapping : mappings) append_range(ranges, mapping.range);
  return ranges;
}

}  // namespace

std::optional<Vector<Mapping>> DeferredFlags::list_without_flags(
    FunctionRef<AddressSpaceNotes()> notes, int memory) {
  const String status = read_file("/proc/thread-self/status").value_or({});
  const auto size_of = [&](Text key) {
    Text value = find_field(status, key).value_or("");
    return parse_unsigned(take_word(value)).value_or(0) * kKiB;
  };
  // The flags cannot be deferred if memory is locked, since a fork does not inherit locks, or if
  // the process has hugetlb memory, which rules out a background save.
  if (size_of("RssAnon") < kLeastResidentSize || size_of("VmLck") != 0 ||
      size_of("HugetlbPages") != 0)
    return std::nullopt;

  const Result<String> text = read_maps("/proc/thread-self/maps");
  if (!text.ok()) return std::nullopt;
  notes_ = notes();
  Result<Vector<Mapping>> mappings = describe_mappings(*text, notes_, memory);
  if (!mappings.ok() || std::any_of(mappings->begin(), mappings->end(), needs_flags_at_once))
    return std::nullopt;
  resident_ = size_of("RssAnon");
  return std::move(*mappings);
}

Result<bool> DeferredFlags::complete(Vector<Mapping>& mappings, int memory, bool is_forked) {
  const Vector<Range> listed = ranges_of(mappings);
  notes_.runtime_memory = subtract({0, kUserSpaceEnd}, listed);
  CR_ASSIGN(const String text, read_maps("/proc/thread-self/smaps"));
  mappings = Vector<Mapping>();
  CR_ASSIGN(mappings, describe_mappings(text, notes_, memory));
  const auto is_lost = [&](const Mapping& mapping) {
    return needs_flags_at_once(mapping) ||
           (is_forked && mapping.has(kWipeOnFork) && !mapping.has(kDroppable));
  };
  return ranges_of(mappings) == listed && std::none_of(mappings.begin(), mappings.end(), is_lost);
}

bool are_all_mapped(std::span<const Mapping> mappings) {
  return std::all_of(mappings.begin(), mappings.end(), [](const Mapping& mapping) {
    return sys(SYS_msync, mapping.range.start, mapping.range.size(), MS_ASYNC) == 0;
  });
}

}  // namespace cr
