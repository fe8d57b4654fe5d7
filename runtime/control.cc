#include "runtime/control.h"

#include <sys/wait.h>

#include "ckpt/sys/arena.h"
#include "ckpt/sys/proc_stat.h"
#include "runtime/agenda.h"
#include "runtime/aside.h"
#include "runtime/calls.h"
#include "runtime/child_deaths.h"
#include "runtime/files/writes.h"
#include "runtime/job.h"
#include "runtime/leader.h"
#include "runtime/member.h"
#include "runtime/run_state.h"
#include "runtime/scratch.h"
#include "runtime/triggers.h"
#include "runtime/user_hooks.h"
#include "runtime/x86_64/context.h"

namespace cr {
namespace {

using Handler = void(int, siginfo_t*, void*);

constexpr size_t kRoomBesideFrame = 2048;

std::atomic<Handler*> glibc_handler = nullptr;
std::atomic<bool> has_tiny_alternate_stack = false;

bool is_leader() { return own_pid() == job.membership.leader; }

bool asks_for_checkpoint(const Request& request) {
  return request.kind == RequestKind::kSave || request.kind == RequestKind::kEvict ||
         request.kind == RequestKind::kSignalled;
}

bool is_childs_end(const siginfo_t& info) {
  return info.si_code == CLD_EXITED || info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED;
}

void take_note(const Request& request) {
  if (request.kind == RequestKind::kSetId) serve_set_id_request(request.value);
  if (request.kind == RequestKind::kAnswer) note_answer(static_cast<Reply>(request.value));
  if (request.kind == RequestKind::kTakeTriggers) divert_pending_triggers();
  if (!asks_for_checkpoint(request)) return;
  if (is_leader()) {
    note_request(request);
  } else if (!pass_to_leader(request) && request.kind != RequestKind::kSignalled &&
             request.value != 0) {
    run_aside([&] {
      tell_requester(request.value, Reply::kFailed,
                     "the job that this process belonged to has ended");
    });
  }
}

void dispatch(const siginfo_t& info, ucontext_t& frame) {
  const Request request = as_request(info).value_or(Request{RequestKind::kNudge});
  if (request.protocol > kRequestProtocol) return run_aside([&] { refuse_protocol(request); });
  // The saver asks no process that shares its parent's memory, so this one comes from a raw fork.
  if (request.kind == RequestKind::kJoin && own_pid() != job.pid) reset_after_fork();
  take_note(request);
  if (own_pid() != job.pid) return;
  if (is_childs_end(info) && !is_leader())
    sys(SYS_wait4, info.si_pid, nullptr, __WCLONE | WNOHANG, nullptr);

  report_interrupted_wait();
  if (request.kind == RequestKind::kPark && request.value != 0) await_stopping_thread();
  if (park_if_asked(frame)) return;
  if (request.kind == RequestKind::kJoin) {
    join_checkpoint(frame, request.value);
  } else if (request.kind == RequestKind::kCall) {
    carry_out_call(frame);
  } else if (is_leader()) {
    serve_agenda(frame);
  }
}

void on_control_signal(int signal, siginfo_t* info, void* frame) {
  const InHandler in_handler;
  if (Handler* glibc = glibc_handler; glibc != nullptr && info->si_code == SI_TKILL) {
    glibc(signal, info, frame);
  } else {
    dispatch(*info, *static_cast<ucontext_t*>(frame));
    record_interrupted_write();
  }
  excuse_interruption(*static_cast<ucontext_t*>(frame));
}

void install_control_handler() {
  set_action(kControlSignal,
             with_restorer({address_of(on_control_signal),
                            SA_SIGINFO | SA_RESTART | alternate_stack_flag(), 0, kAllSignals}));
}

}  // namespace

void note_alternate_stack(size_t size) {
  if (!job.active || size >= kUsualFrameSize + kRoomBesideFrame ||
      has_tiny_alternate_stack.exchange(true))
    return;
  claim_control_signal();
  install_control_handler();
  reinstall_triggers();
}

uint64_t alternate_stack_flag() { return has_tiny_alternate_stack ? 0 : SA_ONSTACK; }

void claim_control_signal() {
  const KernelAction present = get_action(kControlSignal);
  if (!job.active || present.handler == address_of(on_control_signal)) return;
  const bool was_taken = present.handler != kDefaultHandler && present.handler != kIgnoreHandler;
  if (was_taken) glibc_handler = pointer_to<Handler>(present.handler);
  install_control_handler();
  // glibc's handler may have swallowed the timer's signal meanwhile.
  if (was_taken && agenda_timer() >= 0) send_request_to_thread(own_tid(), {RequestKind::kNudge});
}

bool pass_to_leader(Request request) {
  const Membership& membership = job.membership;
  bool belongs = is_leader();
  if (!belongs) {
    run_aside([&] { belongs = kinship(own_pid(), membership.ancestor()) == Kinship::kDescendant; });
  }
  if (belongs) claim_control_signal();
  return belongs && send_request(membership.leader, request) == 0;
}

void reset_after_fork() {
  const SignalsBlocked blocked;
  if (!job.active || job.pid == own_pid()) return;
  job.pid = own_pid();
  // Another thread of the parent may have been anywhere in a checkpoint.
  release_arena();
  set_log_descriptor(2);
  reset_turn_after_fork();
  reset_threads_after_fork();
  reset_triggers_after_fork();
  reset_user_hooks_after_fork();
  reset_calls_after_fork();
  reset_scratch_after_fork();
  reset_wrappers_after_fork();
  forget_agenda();
  forget_background_save();
}

}  // namespace cr
