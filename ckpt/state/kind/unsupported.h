// Builds the error messages for descriptors and mappings that no kind can save, such as a GPU.
#pragma once

#include "ckpt/state/kind/kind.h"

namespace cr {

Error refuse_descriptor(const CaptureContext& capture, const LiveFile& file);
Error refuse_mapping(const Process& process, const Mapping& mapping);

}  // namespace cr
