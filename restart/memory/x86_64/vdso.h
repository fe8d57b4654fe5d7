// Redirects the job's old vDSO to this kernel's. The job's libc has stored the addresses of the
// functions in the vDSO that it started with.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// If the saved vDSO and this kernel's are the same, this kernel's vDSO can simply be moved to the
// old addresses.
bool same_vdso(ByteView saved, ByteView present);

// Patches a copy of the job's vDSO, which may have been patched before, so that each function jumps
// to its namesake in `present`. If `present` is empty or lacks the function, the patch makes the
// system call, or returns -ENOSYS if the function has no system call. The patch for getrandom
// always makes the system call. The patched copy works at any address.
Status redirect_vdso(std::span<uint8_t> saved, uint64_t saved_address, ByteView present,
                     uint64_t present_address);

}  // namespace cr
