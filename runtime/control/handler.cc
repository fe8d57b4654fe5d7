#include "runtime/control/handler.h"

#include <sys/wait.h>

#include "runtime/control/after_fork.h"
#include "runtime/control/api_calls.h"
#include "runtime/control/leader.h"
#include "runtime/core/helper_thread.h"
#include "runtime/core/job.h"
#include "runtime/files/writes.h"
#include "runtime/member/member.h"
#include "runtime/requests/requests.h"
#include "runtime/signals/control_signal.h"
#include "runtime/signals/interrupted_wait.h"
#include "runtime/signals/killed_children.h"
#include "runtime/signals/triggers.h"

namespace cr {
namespace {

// Memory forks and the saver report their exit with the control signal.
bool is_exit_of_helper(const siginfo_t& info) {
  return info.si_code == CLD_EXITED || info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED;
}

void queue_or_pass_on(const Request& request) {
  if (own_pid() == job.membership.leader) return queue_request(request);
  const bool has_requester = request.kind != RequestKind::kTrigger && request.value != 0;
  if (pass_to_leader(request) || !has_requester) return;
  run_in_helper_thread([&] {
    tell_requester(request.value, Reply::kFailed,
                   "the job that this process belonged to has ended");
  });
}

void dispatch(const siginfo_t& info, ucontext_t& frame) {
  // The leader's timer and a helper's exit carry no request, and only make the leader look at its
  // queue again.
  const Request request = as_request(info).value_or(Request{RequestKind::kRecheck});
  if (request.protocol > kRequestProtocol)
    return run_in_helper_thread([&] { refuse_protocol(request); });
  // The saver asks no child of vfork() to join, so a stale job.pid means that this process comes
  // from a raw fork, which has run no fork handlers.
  if (request.kind == RequestKind::kJoin && own_pid() != job.pid) reset_after_fork();

  if (request.kind == RequestKind::kSetId) serve_set_id_request(request.value);
  if (request.kind == RequestKind::kAnswer)
    note_leaders_answer(request.value >> 32, static_cast<Reply>(request.value));
  if (request.kind == RequestKind::kTakeTriggers) divert_pending_triggers();
  if (asks_for_checkpoint(request)) queue_or_pass_on(request);
  // A child of vfork() must not stop, since it runs on its parent's memory.
  if (own_pid() != job.pid) return;
  if (is_exit_of_helper(info) && !job.is_leader())
    sys(SYS_wait4, info.si_pid, nullptr, __WCLONE | WNOHANG, nullptr);

  report_interrupted_wait();
  // A kPark with a value comes from the saver, which has just continued this process after a stop
  // by job control.
  if (request.kind == RequestKind::kPark && request.value != 0) await_stopping_thread();
  if (park_if_asked(frame)) return;
  if (request.kind == RequestKind::kJoin) {
    join_checkpoint(frame, request.value);
  } else if (request.kind == RequestKind::kCall) {
    handle_api_call(frame);
  } else if (job.is_leader()) {
    serve_requests(frame);
  }
}

}  // namespace

void on_control_signal(int signal, siginfo_t* info, void* frame) {
  const InHandler in_handler;
  // glibc uses this signal too, for setuid() and similar calls. It sends the signal with tgkill(),
  // which ckpt never does.
  if (SignalHandler* glibc = glibc_control_handler();
      glibc != nullptr && info->si_code == SI_TKILL) {
    glibc(signal, info, frame);
  } else {
    dispatch(*info, *static_cast<ucontext_t*>(frame));
    record_interrupted_write();
  }
  if (!job.is_injected) mark_wait_for_retry(*static_cast<ucontext_t*>(frame));
}

}  // namespace cr
