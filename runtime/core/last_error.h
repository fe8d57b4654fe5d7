// The text behind ckpt_last_error(). All threads of the process share it.
#pragma once

#include "ckpt/base/containers.h"

namespace cr {

inline char last_error[2048];

inline void set_last_error(Text message) {
  last_error[message.copy(last_error, sizeof last_error - 1)] = '\0';
}

}  // namespace cr
