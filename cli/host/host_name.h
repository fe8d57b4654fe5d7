// The name of this host, as gethostname() gives it.
#pragma once

#include <sys/utsname.h>

#include "ckpt/base/containers.h"

namespace cr {

inline String host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

}  // namespace cr
