// Resuming an older image that --keep has kept. The job's files go back to that image, after which
// no newer image fits them, and later checkpoints go to the job's own image again.
#pragma once

#include "ckpt/state/kind/restore_context.h"

namespace cr {

// The value of RestoreContext::newer_images for the image at `path`. Unless `is_known_as_kept`,
// the image must show that it was kept, because a user may have named a copy IMAGE.1.
Vector<String> find_newer_images(const String& path, const JobContext& saved,
                                 bool is_known_as_kept = false);

// Moves the newer images among the displaced files, once the older image has proved sound.
Status displace_newer_images(const RestoreContext& restore_context);

}  // namespace cr
