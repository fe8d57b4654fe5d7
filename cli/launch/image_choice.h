// Chooses which of the images that --keep has kept `ckpt run` resumes.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// The job's images that exist, newest first. Any error other than ENOENT is passed on, so that a
// failing file system does not make the job start over.
Result<Vector<String>> list_images(const String& image, uint32_t keep);

// Refuses the line if one of the names for older images belongs to another job.
Status check_names_of_older_images(const String& image, uint32_t keep);

// The first of `images` that is not damaged. A restart finds damage only when it is too late to
// take another image, so this reads an image in full if there is an older one to take. If all are
// damaged, it returns the newest, whose restart then reports that.
String choose_image(const String& image, std::span<const String> images);

}  // namespace cr
