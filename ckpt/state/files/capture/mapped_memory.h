// Saves a file that the job has mapped but that has neither a path nor a descriptor: shared
// anonymous memory, or a deleted file. Such a file can be read only through its mappings.
#pragma once

#include "ckpt/state/files/capture/file_uses.h"
#include "ckpt/state/files/common/saved_file.h"

namespace cr {

class MappedMemory {
 public:
  explicit MappedMemory(CaptureContext& capture) : capture_(capture) {}

  // Fills in the size and the pieces of `saved`.
  Status save(const FileUses& uses, SavedFile& saved);

 private:
  Vector<Range> find_data(const FileUse& use, Range part);
  bool lives_in_memory(const Mapping& mapping);

  CaptureContext& capture_;
  std::optional<Vector<uint64_t>> memory_devices_;
};

}  // namespace cr
