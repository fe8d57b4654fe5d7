// Keeps the data that a restart removes from the job's own files, in the directory IMAGE.displaced.
#pragma once

#include "ckpt/state/files/common/fingerprint.h"

namespace cr {

// Copies `file` from offset `start` into the empty file `to`, keeping holes, and syncs the copy.
Status copy_file(const ReadableFile& file, uint64_t start, int to, Text name);

// The directory of displaced data. Each copy is named after its file and a hash of its content, so
// a restart that displaces the same bytes again adds nothing. A copy gets its name only after it is
// complete and synced.
class DisplacedFiles {
 public:
  // The parts of a job share the directory, and `part` keeps their unfinished copies apart.
  explicit DisplacedFiles(String directory, uint32_t part = 0)
      : directory_(std::move(directory)), part_(part) {}

  // Whether a file in the directory has a name that this class gives.
  static bool is_name_of_copy(Text name);

  // Copies the file's bytes from offset `start`, and returns the path of the copy.
  Result<String> keep(const ReadableFile& file, uint64_t start);
  // Moves the file into the directory, and returns its new path.
  Result<String> move_here(const String& path);

 private:
  Result<String> choose_name(const ReadableFile& file, uint64_t start);
  Status sync_directory();

  String directory_;
  uint32_t part_;
};

}  // namespace cr
