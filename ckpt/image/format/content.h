// An image holds one record that describes the job, and any number of contents. A content is a
// sparse string of bytes: a mapping's pages, a file, the data in a pipe. Holes read as zeros.
#pragma once

#include <cstdint>

namespace cr {

// Numbered from 1 in the order in which they were added.
using ContentId = uint32_t;
inline constexpr ContentId kNoContent = 0;

}  // namespace cr
