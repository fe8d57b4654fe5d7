// Fortran passes a string as its first letter, with its length after all other arguments.
#pragma once

#include <algorithm>
#include <climits>
#include <string_view>

namespace cr {

// One that is too long stays too long for the kernel.
class FortranPath {
 public:
  FortranPath(const char* letters, size_t size) {
    const std::string_view padded(letters, size);
    std::copy_n(letters, std::min<size_t>(padded.find_last_not_of(' ') + 1, PATH_MAX), path_);
  }

  const char* c_str() const { return path_; }

 private:
  char path_[PATH_MAX + 1] = {};
};

}  // namespace cr
