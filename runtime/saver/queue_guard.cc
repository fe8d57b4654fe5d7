#include "runtime/saver/queue_guard.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include "ckpt/sys/forced.h"
#include "ckpt/sys/log.h"
#include "ckpt/sys/pages.h"
#include "ckpt/sys/task.h"

namespace cr {
namespace {

constexpr size_t kStackSize = 256 * kKiB;

int enter_guard_process(void* work) {
  sys(SYS_prctl, PR_SET_NAME, "ckpt-queues");
  (*static_cast<FunctionRef<void()>*>(work))();
  return 0;
}

}  // namespace

Status QueueGuard::tell_members(SaverMessage type) const {
  Status status;
  for (const TreeMember& member : members_) {
    if (member.is_zombie()) continue;
    if (Status sent = member.channel.send(type); !sent.ok()) status = std::move(sent);
  }
  return status;
}

Status QueueGuard::run_between_notices(FunctionRef<Status()> work) const {
  Status status = tell_members(kQueuesChanging);
  if (status.ok()) status = work();
  if (!status.ok() && status.error().code == kJobDataLost) exit_with(status.error());
  // A member that misses this learns the same from the saver's kResult.
  ignore(tell_members(kQueuesIntact));
  return status;
}

Status QueueGuard::run_guarded(FunctionRef<Status()> work) {
  CR_ASSIGN(const Pages stack, Pages::map(kStackSize));
  Status status;
  const auto run = [&] { status = run_between_notices(work); };
  FunctionRef<void()> entry = run;
  // The store's threads end with the saver, so a process that outlived it would wait for them for
  // ever.
  const long child = forced("no-queue-guard") || store_.is_in_use()
                         ? -EAGAIN
                         : cr_clone(CLONE_VM | CLONE_FILES | CLONE_VFORK | kControlSignal,
                                    stack.range().end, enter_guard_process, &entry, nullptr);
  if (child < 0) return run_between_notices(work);
  int end = 0;
  sys_retry(SYS_wait4, child, &end, __WALL, nullptr);
  // The child may have held the allocator's lock. The members know whether the job can go on.
  if (WIFSIGNALED(end)) sys(SYS_kill, own_pid(), SIGKILL);
  if (end != 0) exit_process(WEXITSTATUS(end));
  return status;
}

Status QueueGuard::replace_socket(const SocketReplacement& replacement) {
  for (const Holder& holder : replacement.holders) {
    const bool connects = &holder == replacement.holders.data();
    const int descriptors[] = {replacement.socket, replacement.listener_file};
    const size_t count = connects && replacement.listener_file >= 0 ? 2 : 1;
    const NewSocket request{holder.number, connects ? replacement.listener_address : Bytes()};
    const TreeMember& member = members_[holder.process];
    CR_TRY(member.channel.send(kReplaceSocket, encode(request), {descriptors, count}));
    // This avoids TreeMember::expect(), which gives up on a member that someone has stopped.
    CR_ASSIGN(const Message answer, member.channel.receive());
    if (answer.type != kStopped) return to_error(decode<AttemptResult>(answer.body).value_or({}));
  }
  return {};
}

}  // namespace cr
