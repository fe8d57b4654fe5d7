// Reads the functions that a vDSO exports, as the dynamic linker would. The bytes may come from a
// damaged image, so every offset is checked.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

struct VdsoFunction {
  Text name;  // Without "__vdso_".
  uint64_t offset = 0;
};

struct VdsoSymbols {
  Vector<VdsoFunction> functions;  // In order of offset. Aliases are left out.
  uint64_t loaded_size = 0;        // Nothing beyond this is used at run time.
};

std::optional<VdsoSymbols> read_vdso_symbols(ByteView image);

}  // namespace cr
