#include "ckpt/state/snapshot/host.h"

#include <sys/utsname.h>

#include "ckpt/sys/clock.h"

namespace cr {

Host capture_host(CpuLevel level, const Cpu* earlier) {
  utsname names{};
  sys(SYS_uname, &names);
  return {.name = names.nodename,
          .kernel = names.release,
          .ckpt_version = CKPT_VERSION,
          .cpu = capture_cpu(level, earlier),
          .realtime = read_clock(CLOCK_REALTIME),
          .monotonic = read_clock(CLOCK_MONOTONIC),
          .boottime = read_clock(CLOCK_BOOTTIME)};
}

}  // namespace cr
