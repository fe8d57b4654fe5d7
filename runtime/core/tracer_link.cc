#include "runtime/core/tracer_link.h"

#include <sys/prctl.h>

#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/protocol/tracing.h"
#include "runtime/core/helper_thread.h"
#include "runtime/core/job.h"

namespace cr {
namespace {

bool is_without_tracer = false;

}  // namespace

Status resume_tracing() {
  const bool is_dumpable = sys(SYS_prctl, PR_GET_DUMPABLE) == 1;
  if (!is_dumpable) sys(SYS_prctl, PR_SET_DUMPABLE, 1);
  std::optional<uint8_t> is_traced;
  // The job's descriptor table may be full.
  run_in_helper_thread([&] {
    is_traced = ask_keeper_until_answered(job.membership.supervisor,
                                          SupervisorQuery::Kind::kTraceResumed, own_pid());
  });
  if (!is_dumpable) sys(SYS_prctl, PR_SET_DUMPABLE, 0);
  is_without_tracer = !is_traced;
  if (is_traced != 0) return {};
  return wrong_host("cannot trace process ", own_pid(), ": ", explain_refused_trace(own_pid()));
}

bool has_resumed_without_tracer() { return is_without_tracer; }

}  // namespace cr
