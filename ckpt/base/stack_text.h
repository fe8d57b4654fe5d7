// StackText, a string of fixed capacity for code that has no allocator.
#pragma once

#include <charconv>

#include "ckpt/base/text.h"

namespace cr {

// Text beyond the capacity is dropped. The string always ends with a null.
template <size_t kCapacity>
class StackText {
 public:
  StackText& add(Text text) {
    size_ += text.copy(chars_ + size_, kCapacity - size_);
    chars_[size_] = '\0';
    return *this;
  }

  StackText& add_number(uint64_t number, int base = 10) {
    char digits[20];
    return add({digits, std::to_chars(digits, std::end(digits), number, base).ptr});
  }

  // Keeps only the first `size` characters.
  StackText& shorten(size_t size) {
    size_ = std::min(size, size_);
    chars_[size_] = '\0';
    return *this;
  }

  // Appends the characters that `read(buffer, capacity)` stores. If `read` returns a negated errno
  // or fills the whole buffer, appends nothing and returns false.
  template <class Read>
  bool add_from(Read read) {
    const long size = read(chars_ + size_, kCapacity - size_);
    const bool fits = size >= 0 && size_ + size < kCapacity;
    if (fits) size_ += size;
    chars_[size_] = '\0';
    return fits;
  }

  Text text() const { return {chars_, size_}; }
  bool full() const { return size_ == kCapacity; }
  const char* c_str() const { return chars_; }

 private:
  // The size comes first, so that a short text is all in one page.
  size_t size_ = 0;
  char chars_[kCapacity + 1] = {};
};

}  // namespace cr
