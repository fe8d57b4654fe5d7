// FileIndex finds the saved regular file behind a descriptor or a mapping in an image.
#pragma once

#include <map>

#include "ckpt/state/files/common/saved_file.h"

namespace cr {

class FileIndex {
 public:
  explicit FileIndex(const Snapshot& snapshot) : files_(saved_files_of(snapshot).files) {
    for (size_t i = 0; i < files_.size(); i++) {
      for (const FileOpening& opening : files_[i].openings)
        places_[opening.id] = {i, opening.offset};
    }
  }

  std::span<const SavedFile> files() const { return files_; }

  // file() returns null, and offset() nothing, if the open file is not a regular file.
  const SavedFile* file(OpenFileId id) const {
    return places_.contains(id) ? &files_[places_.at(id).index] : nullptr;
  }
  std::optional<int64_t> offset(OpenFileId id) const {
    return places_.contains(id) ? std::optional(places_.at(id).offset) : std::nullopt;
  }

 private:
  struct Place {
    size_t index;
    int64_t offset;
  };

  Vector<SavedFile> files_;
  std::map<OpenFileId, Place> places_;
};

}  // namespace cr
