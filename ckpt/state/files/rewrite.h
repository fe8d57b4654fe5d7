// The two ways to roll a file back using only the image: truncating it and rewriting it. Both keep
// the data that they remove in the displaced directory.
#pragma once

#include "ckpt/state/files/common/saved_file.h"
#include "ckpt/state/files/undo/change_report.h"
#include "ckpt/state/files/undo/displaced_files.h"

namespace cr {

// Rolls back a file that has only grown since the checkpoint.
Status truncate_to_saved_size(const SavedFile& file, const String& path, DisplacedFiles& displaced,
                              ChangeReport& report);
// Rolls back a file whose data the image carries. Creates the file if it is missing.
Status rewrite_from_image(const SavedFile& file, const String& path, const ImageReader& image,
                          DisplacedFiles& displaced, ChangeReport& report);

// Whether `found` is a prefix of the saved data, so that rewriting it would lose nothing.
Result<bool> is_prefix_of_saved_data(const ReadableFile& found, const SavedFile& file,
                                     const ImageReader& image);

}  // namespace cr
