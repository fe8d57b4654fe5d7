// libc's syscall(), through which libraries make the calls that libc has no function for. Its entry
// is in x86_64/system_call.S.
#include "runtime/wrappers/system_call.h"

#include "runtime/wrappers/io_uring.h"
#include "runtime/wrappers/next.h"

namespace cr {
namespace {

long dispatch(const SystemCall& call) {
  switch (call.number) {
    case SYS_io_uring_setup:
      return is_io_uring_hidden() ? -ENOSYS : call.make();
    default:
      return call.make();
  }
}

}  // namespace

extern "C" long cr_libc_result(long result) {
  constexpr long kLowestError = -4095;
  return result < 0 && result >= kLowestError ? with_errno(result) : result;
}

// Not through CR_NEXT: an allocator may call this while dlsym() is allocating.
extern "C" long cr_wrapped_syscall(long number, long a, long b, long c, long d, long e, long f) {
  const SystemCall call{static_cast<int>(number), {a, b, c, d, e, f}};
  return cr_libc_result(job.active ? dispatch(call) : call.make());
}

}  // namespace cr
