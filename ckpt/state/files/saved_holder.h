// A descriptor of the job as records name it, for what must be done in the holding process.
#pragma once

#include "ckpt/state/kind.h"

namespace cr {

struct SavedHolder {
  int pid = 0;
  int number = 0;

  template <class V>
  void fields(V& v) {
    v(1, "pid", pid);
    v(2, "number", number);
  }
};

inline SavedHolder saved_holder(const Capture& capture, Holder holder) {
  return {capture.snapshot.processes[holder.process].pid, holder.number};
}

}  // namespace cr
