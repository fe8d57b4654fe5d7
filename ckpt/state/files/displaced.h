// Keeps what a restart takes out of the job's own files, in a directory beside the image.
#pragma once

#include "ckpt/state/files/fingerprint.h"

namespace cr {

// Copies the bytes from `start` on into an empty file, with their holes, and syncs it.
Status copy_file(const ReadableFile& file, uint64_t start, int to, Text name);

// A copy is named after its file and its content, so a restart that displaces the same bytes again
// adds nothing. It has its name only once it is whole and on disk.
class Displaced {
 public:
  explicit Displaced(String directory) : directory_(std::move(directory)) {}

  // Copies the file's bytes from `start` on. Both return where the bytes are kept.
  Result<String> keep(const ReadableFile& file, uint64_t start);
  // Takes a file away from its name.
  Result<String> move_here(const String& path);

 private:
  Result<String> choose_name(const ReadableFile& file, uint64_t start);
  Status sync_directory();

  String directory_;
};

}  // namespace cr
