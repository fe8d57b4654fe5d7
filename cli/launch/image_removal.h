// Removes an image together with its journal, and the older images of `keep`. A file that has the
// image's name but is not an image may be someone's work, and is never deleted.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// Whether a job saves to `path`, although that is named like an older image.
bool is_image_of_its_own(const String& path);

// Removes the older images from the age `first` to just below `keep`.
Status remove_older_images(const String& path, uint32_t first, uint32_t keep);

// Leaves a file that is not an image where it is.
Status remove_images(const String& path, uint32_t keep);

// Removes the image for --fresh. A file that is not an image is renamed, because a save would
// replace it.
Status discard_images(const String& path, uint32_t keep);

}  // namespace cr
