#include "runtime/wrappers/kernel_state/write_only_state.h"

#include <linux/seccomp.h>
#include <sys/prctl.h>

#include <cstdarg>

#include "runtime/core/remembered_names.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/wrappers/kernel_state/seccomp.h"

namespace cr {
namespace {

// From linux/keyctl.h, which is not valid C++ in Linux 4.18.
constexpr int kThreadKeyring = -1, kProcessKeyring = -2, kSessionKeyring = -3;
constexpr int kJoinSessionKeyring = 1;

constexpr int kSetSyscallDispatch = 59;  // PR_SET_SYSCALL_USER_DISPATCH

enum Loss : uint8_t { kLandlock, kKeyring, kLdt, kSyscallDispatch };
constexpr Text kLossNames[] = {"its Landlock rules", "the keys in its own kernel keyrings",
                               "its local descriptor table", "its system call user dispatch"};
std::atomic<uint32_t> losses = 0;

struct RseqArea {
  uint64_t address;
  uint32_t size;
  uint32_t signature;
};
CR_THREAD_LOCAL RseqArea own_rseq;

// The argument of PR_SET_PTRACER, and the process that set it, since a child does not inherit it.
long tracer = 0;
int tracer_set_in = 0;

// Other keyrings, such as the user's, are not the job's state: like files, they belong to the host.
bool is_own_keyring(int keyring) {
  return keyring == kThreadKeyring || keyring == kProcessKeyring || keyring == kSessionKeyring;
}

std::optional<Loss> loss_by(const SystemCall& call) {
  const auto only_if = [](bool changes, Loss loss) {
    return changes ? std::optional(loss) : std::nullopt;
  };
  switch (call.number) {
    case SYS_add_key:
      return only_if(is_own_keyring(call.integer(4)), kKeyring);
    case SYS_keyctl:
      return only_if(call.integer(0) == kJoinSessionKeyring, kKeyring);
    case SYS_modify_ldt:
      return only_if((call.integer(0) & 1) != 0, kLdt);  // The odd functions write.
    case SYS_prctl:
      return only_if(call.integer(1) != 0, kSyscallDispatch);
    default:
      return only_if(call.number == SYS_landlock_restrict_self, kLandlock);
  }
}

}  // namespace

long call_and_note_loss(const SystemCall& call) {
  const long result = call.make();
  if (const std::optional<Loss> loss = loss_by(call); loss && result >= 0) losses |= 1U << *loss;
  return result;
}

long call_prctl(const SystemCall& call) {
  switch (call.integer(0)) {
    case PR_SET_SECCOMP:
      return call_seccomp(call);
    case PR_SET_PTRACER:
      return allow_tracer(call.arguments[1]);
    case kSetSyscallDispatch:
      return call_and_note_loss(call);
    default:
      return call.make();
  }
}

void note_own_rseq(uint64_t address, uint32_t size, uint32_t signature) {
  own_rseq = {address, size, signature};
}

// Notes the area before registering it, so that a checkpoint never finds an unknown area.
long call_rseq(const SystemCall& call) {
  const RseqArea before = own_rseq;
  note_own_rseq(call.arguments[0], call.integer(1), call.integer(3));
  const long result = call.make();
  if (result < 0) own_rseq = before;
  return result;
}

bool find_own_rseq(ThreadRegistrations& registrations) {
  if (registrations.rseq != 0 || !has_rseq_area()) return true;
  if (!is_rseq_registered(own_rseq.address, own_rseq.size, own_rseq.signature)) return false;
  registrations.rseq = own_rseq.address;
  registrations.rseq_size = own_rseq.size;
  registrations.rseq_signature = own_rseq.signature;
  return true;
}

long allowed_tracer() { return tracer_set_in == own_pid() ? tracer : 0; }

long allow_tracer(long new_tracer) {
  const long result = sys(SYS_prctl, PR_SET_PTRACER, new_tracer, 0, 0, 0);
  if (result == 0 && own_pid() == job.pid) {
    tracer = new_tracer;
    tracer_set_in = job.pid;
  }
  return result;
}

uint32_t losses_kept_by_exec() { return losses & (1U << kLandlock | 1U << kKeyring); }

void inherit_losses(uint32_t inherited) { losses |= inherited; }

Vector<String> list_noted_losses() {
  Vector<String> names;
  for (size_t loss = 0; loss < std::size(kLossNames); loss++) {
    if ((losses >> loss & 1) != 0) names.emplace_back(kLossNames[loss]);
  }
  if (may_remember_terminal_name())
    names.emplace_back(
        "the old names of its pseudo-terminals under /dev/pts, which it has asked for");
  return names;
}

}  // namespace cr

using namespace cr;

CR_WRAPPER int prctl(int option, ...) noexcept {
  SystemCall call{SYS_prctl, {option}};
  va_list rest;
  va_start(rest, option);
  for (long& argument : std::span(call.arguments).subspan(1, 4)) argument = va_arg(rest, long);
  va_end(rest);
  return with_errno(job.active ? call_prctl(call) : call.make());
}
