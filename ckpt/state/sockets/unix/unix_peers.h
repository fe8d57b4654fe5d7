// Finds out which Unix sockets are connected to each other.
#pragma once

#include "ckpt/state/kind/kind.h"

namespace cr {

// The connections of one socket. Sockets are identified by inode, which is 0 for a socket that is
// closed or not yet accepted.
struct UnixLinks {
  // UINT64_MAX stands for a peer outside the job whose inode is unknown.
  uint64_t peer = 0;
  Vector<uint64_t> waiting;  // The clients in a listener's queue, in order.
  // The low 32 bits of the inode of the file that the socket is bound to.
  std::optional<uint32_t> file_inode;
  int backlog = 4096;  // A listener's backlog. The default is a guess for hosts without unix_diag.
  bool writing_shut = false;
};

// Returns one entry for each file. Asks the kernel's unix_diag module. Without that module, infers
// the connections that are certain and refuses the checkpoint if any connection is uncertain.
Result<Vector<UnixLinks>> find_unix_links(const CaptureContext& capture,
                                          std::span<const LiveFile> files);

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
