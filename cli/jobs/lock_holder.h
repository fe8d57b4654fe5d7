// Judges from a lock file whether the run that wrote it is still alive; see ckpt/job/claim.h.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/job/claim.h"

namespace cr {

// The claim with which this process would take a lock.
Claim new_claim();
// Whether the claim's process id means the same here. An empty file counts as local, since it
// leaves only flock() to go by.
bool is_local(const Claim& claim);
// True only for a local claim.
bool has_ended(const Claim& claim);

struct LockHolder {
  Claim claim;
  int64_t renewed_at = 0;  // The file's date.
  int64_t silent_for = 0;  // The time since then, if the run is on another node.
  bool is_alive = false;
};

// Does not wait, so a run on another node counts as alive for kClaimLifetime after its death.
// `file_clock` gives the present time by the clock that dates the file.
std::optional<LockHolder> find_lock_holder(const String& lock_path,
                                           FunctionRef<int64_t()> file_clock);

}  // namespace cr
