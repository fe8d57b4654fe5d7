// Who is connected to whom, among Unix sockets.
#pragma once

#include "ckpt/state/kind.h"

namespace cr {

// Sockets are named by inode. One that is closed or not yet accepted has none.
struct UnixLinks {
  uint64_t peer = 0;
  Vector<uint64_t> waiting;            // The clients in a listener's queue, in order.
  std::optional<uint32_t> file_inode;  // The low bits, for the file that it is bound to.
  int backlog = 4096;
  bool writing_shut = false;
};

// One for each file. Asks the kernel's unix_diag; without that module, infers what is certain and
// refuses the rest.
Result<Vector<UnixLinks>> find_unix_links(const Capture& capture, std::span<const LiveFile> files);

// Finds files by inode.
class InodeIndex {
 public:
  explicit InodeIndex(std::span<const LiveFile> files);
  std::optional<uint32_t> find(uint64_t inode) const;

  // Inodes and indices, in order of inode.
  std::span<const std::pair<uint64_t, uint32_t>> entries() const { return entries_; }

 private:
  Vector<std::pair<uint64_t, uint32_t>> entries_;
};

}  // namespace cr
