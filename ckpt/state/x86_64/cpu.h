// What a job may have learned about its CPU, and the layout in which the kernel saved vector state.
#pragma once

#include "ckpt/job/settings.h"

namespace cr {

// One group of registers in the standard XSAVE format.
struct VectorComponent {
  uint32_t index = 0;  // Its bit in XCR0.
  uint32_t offset = 0;
  uint32_t size = 0;

  bool operator==(const VectorComponent&) const = default;

  template <class V>
  void fields(V& v) {
    v(1, "index", index);
    v(2, "offset", offset);
    v(3, "size", size);
  }
};

struct VectorLayout {
  uint64_t enabled = 0;  // XCR0, or 0 on a CPU that has only FXSAVE.
  uint32_t mxcsr_mask = 0;
  Vector<VectorComponent> components;  // Those beyond x87 and SSE.

  bool operator==(const VectorLayout&) const = default;

  template <class V>
  void fields(V& v) {
    v(1, "enabled", enabled);
    v(2, "mxcsr_mask", mxcsr_mask);
    v(3, "components", components);
  }
};

struct Cpu {
  String model;
  Vector<String> features;  // The instruction sets that a later host must have.
  VectorLayout layout;

  template <class V>
  void fields(V& v) {
    v(1, "model", model);
    v(2, "features", features);
    v(3, "layout", layout);
  }
};

// `level` is what the job was held to at its first start. `earlier` is what its last image asked
// for, if it has been restarted.
Cpu capture_cpu(CpuLevel level, const Cpu* earlier);

// Names what this host lacks, with exit status 86.
Status check_cpu(const Cpu& saved);

// The highest level that this host has in full, if any.
std::optional<CpuLevel> host_cpu_level();

VectorLayout host_vector_layout();

// Whether signal frames written on `saved` need the conversion below on this host.
bool vector_layout_differs(const Cpu& saved);

// `area` starts where a saved frame's fpregs points, and runs to the end of that mapping. Returns
// the same state as rt_sigreturn wants it on a host with the layout `to`. Registers that hold data
// and that the host lacks are refused with exit status 86, unless `may_drop`.
Result<Bytes> convert_vector_state(const VectorLayout& from, const VectorLayout& to, ByteView area,
                                   bool may_drop);

// The same for this host. It asks the CPU each time, which is slow in a virtual machine.
inline Result<Bytes> convert_vector_state(const Cpu& saved, ByteView area, bool may_drop = false) {
  return convert_vector_state(saved.layout, host_vector_layout(), area, may_drop);
}

}  // namespace cr
