// Resuming a job from its image.
#pragma once

#include "ckpt/state/restoration.h"
#include "supervisor/supervisor.h"

namespace cr {

// Only to resume it must a job have stopped running.
enum class Purpose : uint8_t { kResume, kVerify };

// Opens the image, refuses one that is not the user's own, and makes the resumed job's context.
Result<Restoration> open_for_restart(const String& image_path, const Invocation& invocation,
                                     Purpose purpose = Purpose::kResume);

// Everything that can be refused without reading memory or changing anything: the CPU, the ids, the
// job's files. Sets restoration.keep_ids.
Status check_restart(Restoration& restoration);

// Resumes a checked job under this process as its supervisor, and returns once it has ended. A job
// that resumes in place is hosted by its own program if restoration.context.runtime_library is set.
Result<JobEnd> resume_supervised(Restoration& restoration);

// Turns the calling process, which has one thread, into the checked job. Returns only to refuse.
Error resume_here(Restoration& restoration);

}  // namespace cr
