#include "ckpt/proc/stop.h"

#include <algorithm>
#include <csignal>

#include "ckpt/proc/stat.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"

namespace cr {

void stop_and_wait(int pid) {
  constexpr int64_t kTimeout = 5 * kSecond;
  const auto is_running = [&](int tid) {
    const Result<ProcessStat> stat = read_stat(pid, tid);
    return stat.ok() && Text("TtZX").find(stat->state) == Text::npos;
  };
  if (sys(SYS_kill, pid, SIGSTOP) < 0) return;
  const Vector<int> threads = list_numbered(cat("/proc/", pid, "/task")).value_or({});
  const int64_t deadline = monotonic_now() + kTimeout;
  while (std::ranges::any_of(threads, is_running) && monotonic_now() < deadline)
    sleep_for(kMillisecond / 4);
}

}  // namespace cr
