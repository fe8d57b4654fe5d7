// Gets fresh memory its pages in bulk, which is several times faster than a fault for each.
#pragma once

#include "ckpt/sys/range.h"

namespace cr::storage {

// All of `addresses` is about to be written. Whatever fails here is left to ordinary faults.
void prefault(Range addresses, bool may_use_huge_pages);

}  // namespace cr::storage
