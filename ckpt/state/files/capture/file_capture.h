// Captures the job's regular files. Decides the role of each file, takes its fingerprint, and
// stores its data in the image if a restart will need it. FileCapture::save_named() decides which
// files are the job's own, and which are carried.
#pragma once

#include "ckpt/state/files/common/saved_file.h"

namespace cr {

// Also sets `open_file` in each mapping with Backing::kFile.
Result<SavedFiles> capture_files(CaptureContext& capture, std::span<const LiveFile> files);

}  // namespace cr
