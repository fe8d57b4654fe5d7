// Rearranges the caller's descriptor table in place.
#pragma once

#include "ckpt/sys/result.h"

namespace cr {

struct Renumbering {
  int from = 0;  // May occur more than once.
  int to = 0;
  bool close_on_exec = false;
};

// Makes all moves as if at once, and closes every other descriptor. Needs one free number at most.
Status renumber_descriptors(Vector<Renumbering> moves);

}  // namespace cr
