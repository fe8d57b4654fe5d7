#include "runtime/files/inode_aliases.h"

#include <algorithm>

#include "ckpt/sys/file.h"

namespace cr {
namespace {

constexpr size_t kMaxFiles = 1024;

struct OpenInode {
  int fd;
  uint64_t reported;
};

struct Alias {
  uint64_t device;
  uint64_t real;
  uint64_t reported;
};

OpenInode open_inodes[kMaxFiles];
size_t open_count = 0;
Alias aliases[kMaxFiles];
size_t alias_count = 0;

const Alias* find_alias(uint64_t device, uint64_t Alias::*side, uint64_t inode) {
  for (const Alias& alias : std::span(aliases, alias_count)) {
    if (alias.device == device && alias.*side == inode) return &alias;
  }
  return nullptr;
}

}  // namespace

void forget_open_inodes() { open_count = 0; }

void note_open_inode(int number, int fd) {
  FileStatus status{};
  if (open_count < kMaxFiles && (sys(SYS_fcntl, fd, F_GETFL) & O_ACCMODE) == O_RDWR &&
      sys(SYS_fstat, fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink > 0)
    open_inodes[open_count++] = {number, reported_inode(status.st_dev, status.st_ino)};
}

void alias_changed_inodes() {
  alias_count = 0;
  for (const OpenInode& open : std::span(open_inodes, open_count)) {
    FileStatus status{};
    if (sys(SYS_fstat, open.fd, &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_ino != open.reported &&
        find_alias(status.st_dev, &Alias::real, status.st_ino) == nullptr &&
        find_alias(status.st_dev, &Alias::reported, open.reported) == nullptr)
      aliases[alias_count++] = {status.st_dev, status.st_ino, open.reported};
  }
}

uint64_t reported_inode(uint64_t device, uint64_t inode) {
  if (const Alias* alias = find_alias(device, &Alias::real, inode)) return alias->reported;
  // If an alias reports this file's real number for another file, use a number that the aliases
  // have freed, so that no two files appear to be the same.
  while (const Alias* alias = find_alias(device, &Alias::reported, inode)) inode = alias->real;
  return inode;
}

}  // namespace cr
