// Removes an image together with its journal. A file that has the image's name but is not an image
// may be someone's work, and is never deleted.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// Leaves a file that is not an image where it is.
Status remove_image(const String& path);

// Removes the image for --fresh. A file that is not an image is renamed, because a save would
// replace it.
Status discard_image(const String& path);

}  // namespace cr
