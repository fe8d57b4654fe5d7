#include "ckpt/image/format/sidecar_paths.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <climits>

#include "ckpt/sys/file.h"

namespace cr {

String follow_symlinks(String image) {
  constexpr int kMaxLinks = 40;
  for (int count = 0; count < kMaxLinks; count++) {
    const Result<String> target = read_link(image);
    if (!target.ok()) break;
    image = target->starts_with('/') ? *target : cat(directory_name(image), '/', *target);
  }
  return image;
}

String sidecar_path(Text image, Text suffix) {
  const Text name = base_name(image);
  const bool fits = name.size() + suffix.size() + 2 <= NAME_MAX;
  return cat(directory_name(image), "/.",
             fits ? String(name) : cat(Hex{XXH3_64bits(name.data(), name.size())}), '.', suffix);
}

String parts_directory_of(const String& image) { return cat(follow_symlinks(image), kPartsSuffix); }

String records_directory_of(const String& image) {
  return cat(directory_name(follow_symlinks(image)), '/', kRecordsDirectory);
}

}  // namespace cr
