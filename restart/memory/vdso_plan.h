// Decides how the job gets a working vDSO at the addresses that its libc has stored.
#pragma once

#include "restart/memory/staging.h"

namespace cr {

// If this kernel's vDSO equals the job's, the loader will move it to the old addresses. Otherwise
// it will stay in the staging area, and the job's staged copy is patched to jump there.
Status plan_vdso(Staging& staging, std::span<const MapsEntry> restorer_maps);

}  // namespace cr
