// Gathers the ways in which a stopped job uses each regular file.
#pragma once

#include "ckpt/state/files/ownership.h"
#include "ckpt/state/kind.h"

namespace cr {

// By a description, by a mapping, or, with neither, by being named with --own.
struct FileUse {
  FileStatus status{};  // Of a file that is only mapped and has no name, just device and inode.
  String path;          // Its name, or the one that it last had.
  bool has_name = false;
  const LiveFile* file = nullptr;
  Mapping* mapping = nullptr;
  size_t process = 0;  // That has the mapping.

  bool is_open() const { return file != nullptr || mapping != nullptr; }
  bool may_write() const;
};

// The uses of one file, never none. Those with a name come first, and among them descriptions.
using FileUses = Vector<FileUse>;

Result<Vector<FileUses>> gather_uses(Capture& capture, std::span<const LiveFile> files,
                                     std::span<const Ownership::Entry> named);

inline constexpr Text kSharedMemoryDirectory = "/dev/shm";

}  // namespace cr
