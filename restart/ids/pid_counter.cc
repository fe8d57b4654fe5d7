#include "restart/ids/pid_counter.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include "ckpt/sys/forced.h"
#include "ckpt/sys/task.h"

namespace cr {
namespace {

constexpr Text kCounterPath = "/proc/sys/kernel/ns_last_pid";

// The kernel chooses a new task's id before it makes the pidfd. So while no descriptor can be
// opened, this clone() uses up an id and then fails, at half the cost of a thread. Kernels before
// 5.2 ignore CLONE_PIDFD, and start a task that exits at once.
Status use_up_id() {
  constexpr unsigned long kPidfd = 0x1000;
  constexpr unsigned long kShareAll = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND;
  alignas(16) char stack[1024];
  int pidfd = -1;
  const long child = cr_clone(
      kShareAll | CLONE_VFORK | (forced("no-clone-pidfd") ? 0 : kPidfd),
      address_of(std::end(stack)), [](void*) { return 0; }, nullptr, &pidfd);
  if (child > 0) sys_retry(SYS_wait4, child, nullptr, __WALL, nullptr);
  return child == -EMFILE ? Status() : check(child, "cannot start a process (see ulimit -u)");
}

}  // namespace

Result<PidCounterFile> PidCounterFile::open() {
  PidCounterFile counter;
  CR_ASSIGN(counter.file_, open_file(String(kCounterPath), O_RDONLY));
  CR_ASSIGN(const String limit, read_file("/proc/sys/kernel/pid_max"));
  counter.limit_ = static_cast<int>(parse_unsigned(trim(limit)).value_or(0));
  return counter;
}

Result<PidCounter> PidCounterFile::read() const {
  char text[16];
  const long size = sys(SYS_pread64, file_.get(), text, sizeof text, 0);
  CR_TRY(check(size, "cannot read ", kCounterPath));
  const std::optional<uint64_t> last = parse_unsigned(trim(Text(text, size)));
  if (!last) return failure(kCounterPath, " holds no number");
  return PidCounter{static_cast<int>(*last), limit_};
}

Result<uint64_t> PidCounterFile::advance(
    FunctionRef<bool(PidCounter, uint64_t used)> is_enough) const {
  rlimit before{};
  sys(SYS_prlimit64, 0, RLIMIT_NOFILE, nullptr, &before);
  const rlimit none{0, before.rlim_max};
  CR_TRY(check(sys(SYS_prlimit64, 0, RLIMIT_NOFILE, &none, nullptr), "cannot lower ulimit -n"));
  const AtScopeExit raise_again([&] { sys(SYS_prlimit64, 0, RLIMIT_NOFILE, &before, nullptr); });
  // The counter is read each time, since one step skips a whole run of ids that are in use.
  for (uint64_t used = 0;; used++) {
    CR_ASSIGN(const PidCounter counter, read());
    if (is_enough(counter, used)) return used;
    CR_TRY(use_up_id());
  }
}

bool is_id_in_use(int id) {
  return sys(SYS_getpgid, id) != -ESRCH || sys(SYS_kill, -id, 0) != -ESRCH;
}

}  // namespace cr
