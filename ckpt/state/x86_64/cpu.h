// What a job may have learned about its CPU, and the layout in which the kernel saved vector state.
#pragma once

#include "ckpt/job/settings.h"

namespace cr {

struct Cpu {
  String model;
  Vector<String> features;  // The instruction sets that a later host must have.

  template <class V>
  void fields(V& v) {
    v(1, "model", model);
    v(2, "features", features);
  }
};

// `level` is what the job was held to at its first start. `earlier` is what its last image asked
// for, if it has been restarted.
Cpu capture_cpu(CpuLevel level, const Cpu* earlier);

// Names what this host lacks, with exit status 86.
Status check_cpu(const Cpu& saved);

// Whether signal frames written on `saved` need the conversion below on this host.
bool vector_layout_differs(const Cpu& saved);

// `area` starts where a saved frame's fpregs points, and runs to the end of that mapping. Returns
// the same state as this host's rt_sigreturn wants it.
Result<Bytes> convert_vector_state(const Cpu& saved, ByteView area);

}  // namespace cr
