// The files in an image's parts directory, as a whole.
#pragma once

#include "ckpt/state/snapshot/manifest.h"

namespace cr {

// The name of a RunFile begins with this.
inline constexpr Text kRunFilePrefix = ".run-";

Status make_parts_directory(const String& head_image);

// The parts that neither `manifest` nor one of the older images of `keep` needs.
Vector<String> list_unused_parts(const String& head_image, const Manifest& manifest, uint32_t keep);

// Removes all parts, their journals and the directory.
void remove_parts(const String& head_image);

// The files that hold the other nodes' memory.
Vector<String> list_part_files(const String& head_image);

}  // namespace cr
