// The two ways to roll a file back using only the image: truncating it and rewriting it. Both keep
// the data that they remove in the displaced directory.
#pragma once

#include "ckpt/state/files/change_report.h"
#include "ckpt/state/files/displaced.h"
#include "ckpt/state/files/saved_file.h"

namespace cr {

// Rolls back a file that has only grown since the checkpoint.
Status cut_back(const SavedFile& file, const String& path, Displaced& displaced,
                ChangeReport& report);
// Rolls back a file whose data the image carries. Creates the file if it is missing.
Status put_back(const SavedFile& file, const String& path, const ImageReader& image,
                Displaced& displaced, ChangeReport& report);

// Whether `found` is a prefix of the saved data, so that rewriting it would lose nothing.
Result<bool> is_start_of_saved(const ReadableFile& found, const SavedFile& file,
                               const ImageReader& image);

}  // namespace cr
