// Finds every way in which a stopped job uses each regular file: descriptors, mappings and --own.
#pragma once

#include "ckpt/state/kind/kind.h"
#include "ckpt/state/paths/ownership.h"

namespace cr {

// One use of a file: an open file description (`file`) or a mapping (`mapping`). If both are null,
// the file is only named by --own or is a closed temporary file.
struct FileUse {
  // Only the device and inode are set for an unlinked file that is mapped but not open.
  FileStatus status{};
  String path;  // The file's path, or its last path if it has been unlinked.
  // The job can open the file by `path`. Otherwise it is saved as an unlinked file.
  bool has_name = false;
  const LiveFile* file = nullptr;
  Mapping* mapping = nullptr;
  size_t process = 0;  // The index of the process that has `mapping`.

  bool is_open() const { return file != nullptr || mapping != nullptr; }  // A mapping counts too.
  bool may_write() const;
};

// All uses of one file; never empty. Uses with a path come first, and open file descriptions before
// mappings.
using FileUses = Vector<FileUse>;

Result<Vector<FileUses>> gather_uses(CaptureContext& capture, std::span<const LiveFile> files,
                                     std::span<const Ownership::Entry> named);

}  // namespace cr
