// Names the sidecar files that ckpt keeps beside an image, such as its lock and its journal.
#pragma once

#include "ckpt/base/containers.h"

namespace cr {

// Follows symbolic links from the image's path. The result is the file that a save writes, which
// need not exist yet.
String follow_symlinks(String image);

// Returns ".NAME.suffix" in the image's directory, where NAME is the image's name, or a hash of
// that name if the result would be too long.
String sidecar_path(Text image, Text suffix);

// The directory beside an image that holds the other nodes' parts of a job that spans nodes.
inline constexpr Text kPartsSuffix = ".parts";
String parts_directory_of(const String& image);

// The directory beside an image in which the command keeps a record of each job.
inline constexpr Text kRecordsDirectory = ".ckpt-jobs";
String records_directory_of(const String& image);

}  // namespace cr
