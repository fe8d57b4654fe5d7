#include "runtime/stop/working_memory.h"

#include <sys/resource.h>

#include "ckpt/sys/arena.h"
#include "ckpt/sys/file.h"
#include "runtime/core/helper_thread.h"
#include "runtime/core/run_state.h"

namespace cr {
namespace {

// Without limits, this much is reserved. It costs only addresses until it is used.
constexpr uint64_t kWhenUnlimited = 256 * kMiB;

constexpr uint64_t kForAnyProcess = 512 * kKiB;
// The memory that is needed for each byte of /proc/PID/maps. A mapping is held as text, parsed,
// described and encoded, in lists that double as they grow.
constexpr uint64_t kPerByteOfMaps = 80;
constexpr uint64_t kPerByteOfRunState = 64;
constexpr uint64_t kPerThread = 4 * kKiB;
constexpr uint64_t kPerDescriptor = 256;

bool is_unlimited(int resource) {
  rlimit limit{};
  sys(SYS_prlimit64, 0, resource, nullptr, &limit);
  return limit.rlim_cur == RLIM_INFINITY;
}

// Leaves the start of the file in `start`, and returns its whole size.
uint64_t read_start_and_size(const char* path, std::span<char> start) {
  const Fd file(sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC));
  char rest[kPageSize];
  uint64_t size = 0;
  for (long got = sys(SYS_read, file.get(), start.data(), start.size()); got > 0;) {
    size += got;
    got = sys(SYS_read, file.get(), rest, sizeof rest);
  }
  return size;
}

uint64_t estimate() {
  char text[kPageSize];
  const uint64_t maps = read_start_and_size("/proc/thread-self/maps", text);
  const Text status(text,
                    std::min(sizeof text, read_start_and_size("/proc/thread-self/status", text)));
  const auto count = [&](Text key) {
    return parse_unsigned(find_field(status, key).value_or("")).value_or(0);
  };
  return kForAnyProcess + kPerByteOfMaps * maps + kPerByteOfRunState * run_state_memory().size() +
         kPerThread * count("Threads") + kPerDescriptor * count("FDSize");
}

}  // namespace

bool reserve_working_memory() {
  if (is_unlimited(RLIMIT_AS) && is_unlimited(RLIMIT_DATA) && reserve_arena(kWhenUnlimited))
    return true;
  uint64_t needed = 0;
  run_in_helper_thread([&] { needed = estimate(); });
  return reserve_arena(needed);
}

}  // namespace cr
