// Rearranges the caller's descriptor table in place.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

struct Renumbering {
  int from = 0;  // Several moves may have the same source.
  int to = 0;
  bool close_on_exec = false;
};

// Performs all moves as if simultaneously, and closes every other descriptor. Needs at most one
// free descriptor number.
Status renumber_descriptors(Vector<Renumbering> moves);

}  // namespace cr
