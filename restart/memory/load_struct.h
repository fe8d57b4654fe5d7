// Reads a structure from bytes that may be unaligned, truncated or damaged.
#pragma once

#include <cstring>
#include <optional>

#include "ckpt/base/result.h"

namespace cr {

// Returns element `index` of the array that begins at the offset `table`, if `bytes` holds all of
// it.
template <class T>
std::optional<T> load_struct(ByteView bytes, uint64_t table = 0, uint64_t index = 0) {
  if (table > bytes.size() || index >= (bytes.size() - table) / sizeof(T)) return std::nullopt;
  T value{};
  std::memcpy(&value, &bytes[table + index * sizeof(T)], sizeof value);
  return value;
}

}  // namespace cr
