// Turns a vector into a sorted set.
#pragma once

#include <algorithm>

#include "ckpt/base/containers.h"

namespace cr {

template <class T>
void sort_and_deduplicate(Vector<T>& items) {
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

}  // namespace cr
