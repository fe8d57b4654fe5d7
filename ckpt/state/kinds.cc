#include "ckpt/state/kind.h"

namespace cr {

extern const Kind kLockKind, kSignalOwnerKind, kFileKind, kPathKind, kPipeKind, kStreamKind;
extern const Kind kEventfdKind, kTimerfdKind, kSignalfdKind, kEpollKind, kPidfdKind;
extern const Kind kSegmentsKind, kSemaphoresKind, kQueuesKind, kPosixQueueKind;
extern const Kind kInotifyKind, kTerminalKind, kMpiKind;
extern const Kind kUnixSocketKind, kTcpSocketKind, kUdpSocketKind, kNetlinkKind;

std::span<const Kind* const> all_kinds() {
  // clang-format off
  static constexpr const Kind* kKinds[] = {
      &kMpiKind,  // Its refusals explain more than those of the sockets would.
      &kLockKind,
      &kSignalOwnerKind,
      &kPosixQueueKind,  // These look like regular files.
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
      &kNetlinkKind,  // Claims all sockets that have no kind of their own.
      &kUnixSocketKind,  // After the files that may be in flight in one.
      &kInotifyKind,  // Last, so that it does not see the others make their files.
  };
  // clang-format on
  return kKinds;
}

}  // namespace cr
