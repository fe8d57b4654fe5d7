// Gives a job its old ids where the host forbids namespaces. The restart advances the kernel's pid
// counter until the wanted id comes next, and then creates the process or thread. The ids are the
// real ones, so nothing is translated afterwards.
#pragma once

#include "ckpt/state/snapshot/snapshot.h"
#include "ckpt/sys/pages.h"
#include "restart/ids/pid_claims.h"

namespace cr {

// Fails, with the exit status for a wrong host, if one of the job's ids cannot be had here now.
Status check_pid_cycling(const Snapshot& snapshot);

// Call this before a job's first start. Where the job may need pid cycling, it advances a low
// counter, since low ids belong to daemons on other hosts, and the lowest cannot be had again.
void avoid_low_ids();

// The keeper creates this, and the restorers that inherit it take turns in using it.
class PidCycler {
 public:
  static Result<PidCycler> create();

  Result<PidCounter> counter() const { return file_.read(); }

  // Calls `create` until that returns `id`. `create` returns the id of a new task or a negated
  // errno, and must end any task that has another id.
  Status take(int id, FunctionRef<long()> create);

  // Call this after the last take(). The job's next threads must not get ids that another restart
  // is about to take.
  Status await_restarts_just_ahead();

 private:
  struct Totals {
    uint64_t ids_used = 0;
    ClaimsOfOthers claims;
  };

  Totals& totals() const { return *pointer_to<Totals>(shared_.range().start); }
  Status approach(int id, int margin);

  PidCounterFile file_;
  Pages shared_;
};

}  // namespace cr
