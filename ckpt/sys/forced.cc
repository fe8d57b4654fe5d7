#include "ckpt/sys/forced.h"

#include "ckpt/sys/text.h"

namespace cr {
namespace {

char names[256];
size_t names_size = 0;

}  // namespace

void set_forced(Text comma_separated_names) {
  names_size = comma_separated_names.copy(names, sizeof names);
}

bool forced(Text name) {
  for (Text rest(names, names_size); !rest.empty();) {
    if (take_until(rest, ',') == name) return true;
  }
  return false;
}

}  // namespace cr
