// Converts the strings that Fortran programs pass to the API. Fortran passes a string as a pointer
// to its blank-padded letters, with the length after all other arguments.
#pragma once

#include <algorithm>
#include <climits>
#include <string_view>

namespace cr {

// Such a string as a C path. A path that is too long is cut to PATH_MAX, which the kernel still
// refuses.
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
