// The wrapper of getsockopt(). It warns, once, when SO_PEERCRED gives a resumed job the wrong
// process. The kernel records a Unix socket's peer at connection time, and after a restart it is
// the keeper, with pid 1, that has connected the sockets.
#include <sys/socket.h>

#include "ckpt/protocol/supervisor_link.h"
#include "runtime/core/wrapped_function.h"

namespace cr {
namespace {

std::atomic<bool> has_warned = false;

bool names_the_keeper(const void* value, socklen_t size) {
  return job.membership.restart_count != 0 && job.membership.keeper != 0 && size >= sizeof(ucred) &&
         static_cast<const ucred*>(value)->pid == job.membership.keeper;
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER int getsockopt(int fd, int level, int name, void* value, socklen_t* size) {
  const int result = CR_NEXT(getsockopt)(fd, level, name, value, size);
  if (result == 0 && level == SOL_SOCKET && name == SO_PEERCRED && job.active &&
      names_the_keeper(value, *size) && !has_warned.exchange(true)) {
    const SignalsBlocked blocked;
    tell_keeper(job.membership.supervisor, SupervisorQuery::Kind::kAsksPeerCredentials, fd);
  }
  return result;
}
