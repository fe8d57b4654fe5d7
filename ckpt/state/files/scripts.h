// A shell or an interpreter may read its script as it goes, so the script travels as a program
// does.
#pragma once

#include "ckpt/state/files/file_uses.h"
#include "ckpt/state/files/fingerprint.h"

namespace cr {

// By its suffix.
bool is_source_code(Text path);

// For a file that the job has open only for reading.
bool is_script(const ReadableFile& file, const FileUses& uses, const Capture& capture);

}  // namespace cr
