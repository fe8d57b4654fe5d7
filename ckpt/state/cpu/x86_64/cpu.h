// Records the CPU features that a job may depend on, and the layout in which the kernel saved its
// vector registers. Checks both against the CPU of a restart.
#pragma once

#include "ckpt/job/settings.h"

namespace cr {

// One group of registers in the standard XSAVE format.
struct VectorComponent {
  uint32_t index = 0;  // The component's bit in XCR0.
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
  Vector<VectorComponent> components;  // The components other than x87 and SSE.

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

// `level` is the --cpu level of the job's first start. `earlier` is the CPU record of the image
// that the job was restarted from, or null.
Cpu capture_cpu(CpuLevel level, const Cpu* earlier);

// Fails with exit status 86 if this host lacks any of the saved features, and names them.
Status check_cpu(const Cpu& saved);

// Returns the highest --cpu level that this host supports completely, if any.
std::optional<CpuLevel> host_cpu_level();

VectorLayout host_vector_layout();

// Whether signal frames from the CPU `saved` need convert_vector_state() on this host.
bool vector_layout_differs(const Cpu& saved);

// Converts a signal frame's vector state to the form that rt_sigreturn expects on a host with the
// layout `to`. `area` starts at the frame's fpregs and runs to the end of that mapping. Fails with
// exit status 86 if registers that the host lacks hold data, unless `may_drop` is set.
Result<Bytes> convert_vector_state(const VectorLayout& from, const VectorLayout& to, ByteView area,
                                   bool may_drop);

// Converts to this host's layout. Runs cpuid on every call, which is slow in a virtual machine.
inline Result<Bytes> convert_vector_state(const Cpu& saved, ByteView area, bool may_drop = false) {
  return convert_vector_state(saved.layout, host_vector_layout(), area, may_drop);
}

}  // namespace cr
