#include "ckpt/protocol/membership.h"

#include <charconv>
#include <utility>

#include "ckpt/base/text.h"

namespace cr {

MembershipEntry format_membership(const Membership& membership) {
  const uint64_t values[] = {static_cast<uint32_t>(membership.leader),
                             static_cast<uint32_t>(membership.keeper),
                             membership.supervisor,
                             membership.evict_on,
                             membership.save_on,
                             membership.restart_count,
                             membership.io_uring,
                             membership.spans_nodes};
  MembershipEntry entry{};
  char* next = entry.data() + kMembershipVariable.copy(entry.data(), kMembershipVariable.size());
  char separator = '=';
  for (uint64_t value : values) {
    *next++ = std::exchange(separator, ':');
    next = std::to_chars(next, next + 16, value, 16).ptr;
  }
  return entry;
}

std::optional<Membership> parse_membership(Text value) {
  uint64_t numbers[6] = {};
  for (uint64_t& number : numbers) {
    const std::optional<uint64_t> parsed = parse_unsigned(take_until(value, ':'), 16);
    if (!parsed) return std::nullopt;
    number = *parsed;
  }
  return Membership{.leader = static_cast<int>(numbers[0]),
                    .keeper = static_cast<int>(numbers[1]),
                    .supervisor = numbers[2],
                    .evict_on = numbers[3],
                    .save_on = numbers[4],
                    .restart_count = static_cast<uint32_t>(numbers[5]),
                    // An older runtime does not write these values.
                    .io_uring = take_until(value, ':') == "1",
                    .spans_nodes = take_until(value, ':') == "1"};
}

}  // namespace cr
