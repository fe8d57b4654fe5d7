// Vector, String and Bytes, which are standard containers that use ckpt's allocator and need no
// libstdc++ at run time, and the views Text and ByteView.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/base/allocator.h"

namespace cr {

template <class T>
using Vector = std::vector<T, Allocator<T>>;
using String = std::basic_string<char, std::char_traits<char>, Allocator<char>>;
using Bytes = Vector<uint8_t>;
using Text = std::string_view;
using ByteView = std::span<const uint8_t>;

inline ByteView bytes_of(Text text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline Text text_of(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace cr
