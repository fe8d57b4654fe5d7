// The table of all kinds of state. A new kind needs a declaration and a row here.
#include "ckpt/state/kind/kind.h"

namespace cr {

extern const Kind kLockKind, kSignalOwnerKind, kFileKind, kPathKind, kPipeKind, kStreamKind;
extern const Kind kEventfdKind, kTimerfdKind, kSignalfdKind, kEpollKind, kPidfdKind;
extern const Kind kSegmentsKind, kSemaphoresKind, kQueuesKind, kPosixQueueKind;
extern const Kind kInotifyKind, kTerminalKind, kMpiKind;
extern const Kind kUnixSocketKind, kTcpSocketKind, kUdpSocketKind, kNetlinkKind;

std::span<const Kind* const> all_kinds() {
  // clang-format off
  static constexpr const Kind* kKinds[] = {
      &kMpiKind,
      &kLockKind,
      &kSignalOwnerKind,
      &kPosixQueueKind,  // Before kFileKind, because message queues look like regular files.
      &kFileKind,
      &kPathKind,
      &kPipeKind,
      &kStreamKind,
      &kEventfdKind,
      &kTimerfdKind,
      &kSignalfdKind,
      &kEpollKind,
      &kPidfdKind,
      &kSegmentsKind,
      &kSemaphoresKind,
      &kQueuesKind,
      &kTerminalKind,
      &kTcpSocketKind,
      &kUdpSocketKind,
      // Claims every remaining socket family except AF_UNIX, and refuses all but netlink.
      &kNetlinkKind,
      &kUnixSocketKind,  // After every kind whose files can be in flight in a Unix socket.
      &kInotifyKind,  // Last, so that its watches do not see other kinds create their files.
  };
  // clang-format on
  return kKinds;
}

}  // namespace cr
