// Works around glibc's bug 32810. When --cpu turns XSAVEC off, glibc 2.39 to 2.41 save the vector
// registers with XSAVE but reserve only the space that XSAVEC needs, and so overwrite the stack.
#pragma once

#include "ckpt/job/settings.h"

namespace cr {

// Enlarges the save areas of this process's dynamic linker, if it may have that bug.
void repair_lazy_binding(Environment environment);

}  // namespace cr
