#pragma once

#include "restart/staging.h"

namespace cr {

// If this kernel's vDSO is the one that the job knows, it will move to the old addresses. Otherwise
// it stays in the window, and the job's staged copy is made to jump there.
Status plan_vdso(Staging& staging, std::span<const MapsEntry> host);

}  // namespace cr
