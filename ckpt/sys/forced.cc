#include "ckpt/sys/forced.h"

#include "ckpt/base/text.h"

namespace cr {
namespace {

bool is_set[std::size(kForcedSwitches)];

}  // namespace

void set_forced(Text comma_separated_names) {
  std::ranges::fill(is_set, false);
  while (!comma_separated_names.empty()) {
    const size_t index = index_of_switch(take_until(comma_separated_names, ','));
    if (index < std::size(is_set)) is_set[index] = true;
  }
}

bool forced(ForcedSwitch which) { return is_set[which.index]; }

}  // namespace cr
