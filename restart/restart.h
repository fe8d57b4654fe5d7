// The entry points for resuming a job from its image. A restart is open_for_restart(), then
// check_restart(), then resume_supervised() or resume_here().
#pragma once

#include "ckpt/state/kind/restore_context.h"
#include "supervisor/supervisor.h"

namespace cr {

// With kResume, opening waits for an earlier run of the job to end. With kVerify it does not.
enum class Purpose : uint8_t { kResume, kVerify };

// Opens the image, and builds the resumed job's context. Without --allow owner, it refuses an image
// that belongs to another user or that other users can write to.
Result<RestoreContext> open_for_restart(const String& image_path, const Invocation& invocation,
                                        Purpose purpose = Purpose::kResume);

// The same for a part other than the head. `image_path` is the name under which the part keeps its
// journal, and `is_kept` says that the head resumes from an older image of --keep.
Result<RestoreContext> open_part_for_restart(ImageReader image, const String& image_path,
                                             const String& head_image, const Invocation& invocation,
                                             bool is_kept);

// Makes every check that needs neither reading the job's memory nor changing anything: the kernel,
// the CPU, the ids and the job's files. It also decides whether the job keeps its ids, and sets
// restore_context.keep_ids; choose_to_keep_ids() in restart.cc has the rule.
Status check_restart(RestoreContext& restore_context);

// Resumes a checked job with the calling process as its supervisor, and returns when the job has
// ended. If restore_context.context.runtime_library is set, a job that gets new ids is restored
// inside its own program; see restorer.h.
Result<JobEnd> resume_supervised(RestoreContext& restore_context);

// Turns the calling process, which must have one thread, into the checked job, or into its
// supervisor if the job keeps its ids. Returns only on failure.
Error resume_here(RestoreContext& restore_context);

}  // namespace cr
