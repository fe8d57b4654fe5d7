// Recognises scripts among the job's open files. A shell or an interpreter may read its script
// while it runs, so a script is carried in the image as a program is.
#pragma once

#include "ckpt/state/files/capture/file_uses.h"
#include "ckpt/state/files/common/fingerprint.h"

namespace cr {

// Decides by the file name's suffix.
bool is_source_code(Text path);

// Decides by a "#!", by the file name's suffix, or by a shell or an interpreter that has the file
// open. A .jar file, or one above kLargestScript, is never a script. Call this only for a file that
// the job has open read-only.
bool is_script(const ReadableFile& file, const FileUses& uses, const CaptureContext& capture);

}  // namespace cr
