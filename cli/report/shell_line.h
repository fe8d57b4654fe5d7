// Quotes words so that a shell reads them back unchanged.
#pragma once

#include "ckpt/base/containers.h"

namespace cr {

// Each word follows a space. A word that is unsafe for a terminal takes bash's $'...' form.
String shell_line(const Vector<String>& words);

}  // namespace cr
