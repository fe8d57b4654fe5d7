// The images that --keep preserves: IMAGE is the newest, IMAGE.1 the one before it, and so on.
// There may be gaps, because a restart from an older image takes the newer ones away.
#pragma once

#include "ckpt/base/result.h"

namespace cr::storage {

inline constexpr uint32_t kMaxKeptImages = 100;

// The path of the image that is `age` places behind `image`, which has the age 0.
String kept_image_path(const String& image, uint32_t age);

struct KeptImageName {
  String newest;
  uint32_t age = 0;
};

// The reverse of kept_image_path(), by the name alone. The age is 0 if there is no number.
KeptImageName parse_kept_image_path(const String& path);

bool begins_as_image(const String& path);

// Gives `image` the name IMAGE.1 too, before a new image replaces it. The older images move up as
// far as the first gap, and the oldest goes if `keep` leaves it no place.
Status keep_as_older_image(const String& image, uint32_t keep);

}  // namespace cr::storage
