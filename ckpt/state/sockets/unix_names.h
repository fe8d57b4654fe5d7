// Giving a Unix socket its name back.
#pragma once

#include "ckpt/state/sockets/unix.h"
#include "ckpt/sys/function_ref.h"

namespace cr {

class UnixName {
 public:
  UnixName(const UnixSocket& socket, const Restoration& restoration);

  // Refuses if something other than a dead socket is in the way.
  Status check_free() const;
  // Replaces a dead socket's file, and makes missing directories.
  Status bind(int fd) const;
  void remove_file() const;

  // Runs `call` where the name leads to the socket, and returns its result.
  long reach(FunctionRef<long(const Bytes& address)> call) const;

 private:
  Error in_use() const;

  String name_;
  String directory_;
  String path_;  // Empty for an abstract name.
  uint32_t mode_;
  int type_;
};

}  // namespace cr
