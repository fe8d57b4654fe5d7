// Removing an image. Any other file under its name may be someone's work, and is never deleted.
#pragma once

#include "ckpt/sys/result.h"

namespace cr {

// Leaves another kind of file where it is.
Status remove_image(const String& path);

// For --fresh. Moves another kind of file aside, since a save would replace it.
Status discard_image(const String& path);

}  // namespace cr
