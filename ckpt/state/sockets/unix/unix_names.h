// Binds a restored Unix socket to its saved name.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/state/sockets/unix/unix.h"

namespace cr {

class UnixName {
 public:
  UnixName(const UnixSocket& socket, const RestoreContext& restore_context);

  // Fails if a live socket or another type of file has the name.
  Status check_free() const;
  // Replaces the file of a dead socket, and creates missing directories.
  Status bind(int fd) const;
  void remove_file() const;

  // Runs `call` with the socket's address and returns its result. For a relative name, the call
  // runs in the directory that the name is relative to.
  long with_address(FunctionRef<long(const Bytes& address)> call) const;

 private:
  Error in_use() const;

  String name_;
  String directory_;
  String path_;  // Empty for an abstract name.
  uint32_t mode_;
  int type_;
};

}  // namespace cr
