// Enlarges the save area of glibc's lazy-binding trampoline. The trampoline saves vector registers
// on the stack, in as much space as the job's first CPU needed. On a CPU with more registers, it
// would overwrite its caller's frame.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/state/cpu/x86_64/cpu.h"
#include "ckpt/state/memory/mapping.h"

namespace cr {

// Returns the job's memory from `address` to the end of its mapping, or nothing unless that mapping
// was unpacked into writable memory; see Staging::memory_at().
using StagedMemory = FunctionRef<std::span<uint8_t>(uint64_t address)>;

bool is_dynamic_linker_code(const Mapping& mapping);

// Calls `visit` with the address of each variable that holds the size of a save area. `address` is
// where the job has `linker_code`. Returns false if the code has no trampoline of the known form.
bool visit_save_area_sizes(uint64_t address, ByteView linker_code,
                           FunctionRef<void(uint64_t variable)> visit);

// Raises those sizes, if a CPU with `layout` needs more. Returns as the function above does.
bool widen_lazy_binding(uint64_t address, ByteView linker_code, StagedMemory memory,
                        const VectorLayout& layout);

}  // namespace cr
