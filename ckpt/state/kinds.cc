#include "ckpt/state/kind.h"

namespace cr {

extern const Kind kLockKind, kSignalOwnerKind, kFileKind, kPathKind, kPipeKind, kStreamKind;
extern const Kind kEventfdKind, kTimerfdKind, kSignalfdKind, kEpollKind, kPidfdKind;
extern const Kind kSegmentsKind, kSemaphoresKind, kQueuesKind;

std::span<const Kind* const> all_kinds() {
  // clang-format off
  static constexpr const Kind* kKinds[] = {
      &kLockKind,
      &kSignalOwnerKind,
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
  };
  // clang-format on
  return kKinds;
}

}  // namespace cr
