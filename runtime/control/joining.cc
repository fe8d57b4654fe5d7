#include "runtime/control/joining.h"

#include "ckpt/protocol/supervisor_link.h"
#include "runtime/core/environment.h"
#include "runtime/core/job.h"
#include "runtime/core/run_state.h"
#include "runtime/requests/requests.h"
#include "runtime/wrappers/kernel_state/write_only_state.h"

namespace cr {

// The variable holds three sets in hex. The third is the state that a restart would lose; see
// losses_kept_by_exec().
SignalsAcrossExec take_unblock_variable(char** environment) {
  char** entry = find_entry(environment, kUnblockVariable);
  if (entry == nullptr) return {};
  Text value = *entry + kUnblockVariable.size() + 1;
  remove_entry(entry);
  SignalsAcrossExec signals;
  signals.held = parse_unsigned(take_until(value, ':'), 16).value_or(0);
  signals.ignored = parse_unsigned(take_until(value, ':'), 16).value_or(0);
  inherit_losses(parse_unsigned(value, 16).value_or(0));
  return signals;
}

Status join_job(const Membership& membership) {
  job.membership = membership;
  forward_problems_to(membership.supervisor);
  job.membership_entry = format_membership(membership);
  if (job.pid != membership.leader) return {};
  if (!membership.is_attached() && sys(SYS_getppid) != membership.keeper) {
    // This process only happens to have the leader's id, since the leader is the keeper's child.
    // The keeper's id is stored instead, so that is_leader() is false.
    job.membership.leader = membership.keeper;
    return {};
  }
  CR_ASSIGN(JobContext context, fetch_context(membership.supervisor));
  const RunState state{
      .context = std::move(context), .leader = membership.leader, .keeper = membership.keeper};
  CR_TRY(adopt_run_state(state));
  schedule_checkpoints(state.context);
  return {};
}

}  // namespace cr
