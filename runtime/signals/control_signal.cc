#include "runtime/signals/control_signal.h"

#include <atomic>

#include "ckpt/proc/stat.h"
#include "runtime/core/helper_thread.h"
#include "runtime/core/job.h"
#include "runtime/core/x86_64/signal_frame.h"

namespace cr {
namespace {

// The stack that ckpt's handlers need beside the kernel's signal frame.
constexpr size_t kRoomBesideFrame = 2048;

SignalHandler* own_handler = nullptr;
std::atomic<SignalHandler*> glibc_handler = nullptr;
std::atomic<bool> has_tiny_alternate_stack = false;

void install_own_handler() {
  const uint64_t flags = SA_SIGINFO | SA_RESTART | alternate_stack_flag();
  set_action(kControlSignal, with_sigreturn_stub({address_of(own_handler), flags, 0, kAllSignals}));
}

}  // namespace

void set_control_handler(SignalHandler* handler) {
  own_handler = handler;
  claim_control_signal();
}

void claim_control_signal() {
  const KernelSigaction present = get_action(kControlSignal);
  if (!job.active || present.handler == address_of(own_handler)) return;
  const bool was_taken = present.handler != kDefaultHandler && present.handler != kIgnoreHandler;
  if (was_taken) glibc_handler = pointer_to<SignalHandler>(present.handler);
  install_own_handler();
  // glibc's handler may have swallowed the signal of the leader's timer meanwhile.
  if (was_taken && job.is_leader()) send_request_to_thread(own_tid(), {RequestKind::kRecheck});
}

SignalHandler* glibc_control_handler() { return glibc_handler; }

uint64_t alternate_stack_flag() { return has_tiny_alternate_stack ? 0 : SA_ONSTACK; }

bool note_alternate_stack(size_t size) {
  if (!job.active || size >= kUsualFrameSize + kRoomBesideFrame ||
      has_tiny_alternate_stack.exchange(true))
    return false;
  claim_control_signal();
  install_own_handler();
  return true;
}

bool pass_to_leader(Request request) {
  const Membership& membership = job.membership;
  bool belongs = own_pid() == membership.leader;
  if (!belongs) {
    run_in_helper_thread([&] {
      belongs = check_ancestry(own_pid(), membership.ancestor()) == Ancestry::kDescendant;
    });
  }
  if (belongs) claim_control_signal();
  return belongs && send_request(membership.leader, request) == 0;
}

}  // namespace cr
