// The job's libc holds the addresses of the functions in the vDSO that it started with.
#pragma once

#include "ckpt/sys/result.h"

namespace cr {

// If so, the kernel's own mappings can be moved to the old addresses.
bool same_vdso(ByteView saved, ByteView present);

// Patches a copy of the job's vDSO, which may have been patched before, so that each function jumps
// to the one in `present`. Where that is empty or lacks the function, it makes the system call, or
// returns -ENOSYS if there is none. The patched copy works at any address.
Status redirect_vdso(std::span<uint8_t> saved, uint64_t saved_address, ByteView present,
                     uint64_t present_address);

}  // namespace cr
