// Finds the regular file behind a descriptor or a mapping.
#pragma once

#include <map>

#include "ckpt/state/files/saved_file.h"

namespace cr {

class FileIndex {
 public:
  explicit FileIndex(const Snapshot& snapshot) : files_(saved_files_of(snapshot).files) {
    for (size_t i = 0; i < files_.size(); i++) {
      for (const Opening& opening : files_[i].openings) places_[opening.id] = {i, opening.offset};
    }
  }

  std::span<const SavedFile> files() const { return files_; }

  // Both are empty for an open file of another kind.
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
