// What the tracer must know of the system calls that can block: where each has its timeout, and
// which bytes it transfers.
#pragma once

#include <optional>

#include "ckpt/sys/system_call.h"

namespace cr {

// As type_of_file() gives it. The descriptors of a process that is not dumpable give 0.
unsigned type_of_descriptor(int tid, int fd);

struct TimeoutArgument {
  enum class Form : uint8_t { kMilliseconds, kDuration, kMonotonicTime };

  int index;
  Form form;
};

// Returns nothing if the call has no timeout, or one that is right when the call is made again: the
// kernel updates that of select() and ppoll() itself.
std::optional<TimeoutArgument> timeout_of(const SystemCall& call);

// The index of the argument through which an interrupted sleep gives the time that is left, if the
// call is a sleep.
std::optional<int> remainder_index_of(const SystemCall& call);

// Whether the call fails with EINTR even for a signal that runs no handler.
bool is_never_restarted(const SystemCall& call);

// A call that can wait for a socket, and so has that socket's timeout.
enum class SocketWait : uint8_t { kIn, kOut };
std::optional<SocketWait> socket_wait_of(const SystemCall& call);
// Returns nothing if the call's descriptor has no such timeout, or if the host hides it.
std::optional<int64_t> socket_timeout_of(int tid, const SystemCall& call);

// The index of the argument that points to the signals which the call blocks or takes.
std::optional<int> signal_set_index_of(const SystemCall& call);

// If a signal can make the call transfer less than it would have, and `done` bytes are not all,
// returns a call that transfers the next of them.
std::optional<SystemCall> rest_of_transfer(int tid, const SystemCall& call, uint64_t done);

}  // namespace cr
