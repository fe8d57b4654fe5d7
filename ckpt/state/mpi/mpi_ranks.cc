// Restores the permission of MPI ranks to read each other's memory, which they use to copy large
// messages. Where Yama restricts that, each rank has granted it with PR_SET_PTRACER. The setting
// cannot be read back, so every rank grants it again to the descendants of the job's keeper.
#include <sys/prctl.h>

#include <algorithm>

#include "ckpt/state/kind/kind.h"
#include "ckpt/state/mpi/mpi_checks.h"

namespace cr {
namespace {

struct MpiRanks : WithoutFiles {
  using Record = ListRecord<int, "ranks">;  // Process ids.

  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> /*files*/) {
    Record record;
    for (const Process& process : capture.snapshot.processes) {
      if (has_mpi_library(process)) record.items.push_back(process.pid);
    }
    return record;
  }

  static Status finish(const Record& record, const RestoreContext& restore_context,
                       const Process& process) {
    if (restore_context.keep_ids && std::ranges::count(record.items, process.pid) > 0) {
      sys(SYS_prctl, PR_SET_PTRACER, restore_context.keeper, 0, 0, 0);
    }
    return {};
  }
};

}  // namespace

extern const Kind kMpiKind = make_kind<MpiRanks>(35, "MPI");

}  // namespace cr
