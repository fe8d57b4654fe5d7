#include "ckpt/sys/forced.h"

#include "ckpt/sys/text.h"

namespace cr {
namespace {

bool is_set[std::size(kForcedSwitches)];

}  // namespace

Text set_forced(Text comma_separated_names) {
  std::ranges::fill(is_set, false);
  while (!comma_separated_names.empty()) {
    const Text name = take_until(comma_separated_names, ',');
    const size_t index = index_of_switch(name);
    if (index < std::size(is_set)) {
      is_set[index] = true;
    } else if (!name.empty()) {
      return name;
    }
  }
  return {};
}

bool forced(ForcedSwitch which) { return is_set[which.index]; }

}  // namespace cr
