// Where the files that ckpt keeps beside an image are.
#pragma once

#include "ckpt/sys/containers.h"

namespace cr {

// Where the image's bytes are, or will be: a save writes through symbolic links.
String follow_symlinks(String image);

// ".NAME.suffix" in the image's directory.
String sidecar_path(Text image, Text suffix);

}  // namespace cr
