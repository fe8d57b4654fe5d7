// The two ways in which the image itself takes a file back to the checkpoint. Both displace what
// they take out.
#pragma once

#include "ckpt/state/files/change_report.h"
#include "ckpt/state/files/displaced.h"
#include "ckpt/state/files/saved_file.h"

namespace cr {

// For a file that has only grown.
Status cut_back(const SavedFile& file, const String& path, Displaced& displaced,
                ChangeReport& report);
// For a file that the image carries. It may be missing.
Status put_back(const SavedFile& file, const String& path, const ImageReader& image,
                Displaced& displaced, ChangeReport& report);

// Whether the file holds nothing that the image would not write there again.
Result<bool> is_start_of_saved(const ReadableFile& found, const SavedFile& file,
                               const ImageReader& image);

}  // namespace cr
