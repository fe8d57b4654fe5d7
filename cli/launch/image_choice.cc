#include "cli/launch/image_choice.h"

#include "ckpt/image/io/kept_images.h"
#include "ckpt/state/snapshot/snapshot.h"
#include "ckpt/sys/log.h"
#include "cli/launch/image_removal.h"

namespace cr {
namespace {

// Other errors, such as a lack of memory, are no reason to give up an interval of work.
std::optional<Error> find_damage(const String& path) {
  const Status checked = [&]() -> Status {
    CR_ASSIGN(const ImageReader image, ImageReader::open(path));
    CR_TRY(image.verify_stored_bytes());
    return verify_stored_parts(path, read_snapshot(image).value_or({}).manifest);
  }();
  if (checked.ok() || checked.error().code != storage::kImageIsDamaged) return std::nullopt;
  return checked.error();
}

}  // namespace

Result<Vector<String>> list_images(const String& image, uint32_t keep) {
  Vector<String> images;
  for (uint32_t age = 0; age < keep; age++) {
    String path = storage::kept_image_path(image, age);
    const Result<FileStatus> status = status_of(path);
    if (status.ok()) images.push_back(std::move(path));
    if (!status.ok() && status.error().code != ENOENT) return status.error();
  }
  return images;
}

Status check_names_of_older_images(const String& image, uint32_t keep) {
  for (uint32_t age = 1; age < keep; age++) {
    const String path = storage::kept_image_path(image, age);
    if (!is_image_of_its_own(path)) continue;
    return failure("--keep needs the name ", quote(path),
                   ", which another job has for its image; choose another --image");
  }
  return {};
}

String choose_image(const String& image, std::span<const String> images) {
  String causes = images[0] == image ? String() : cat("there is no image ", quote(image), "; ");
  for (const String& candidate : images) {
    const std::optional<Error> damage = images.size() > 1 ? find_damage(candidate) : std::nullopt;
    if (!damage) {
      if (!causes.empty()) log_warning(causes, "taking the older image ", quote(candidate));
      return candidate;
    }
    causes += cat(storage::without_advice(*damage), "; ");
  }
  log_warning("all ", images.size(), " images of the job are damaged");
  return images[0];
}

}  // namespace cr
