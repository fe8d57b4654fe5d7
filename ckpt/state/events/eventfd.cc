// Saves and restores eventfds: the counter and the semaphore mode.
#include <sys/eventfd.h>

#include "ckpt/state/kind/each_file.h"
#include "ckpt/state/kind/fdinfo.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

// Whether the eventfd is in EFD_SEMAPHORE mode. Before Linux 6.5 fdinfo does not say, so this reads
// from the eventfd with a count of at least two, and then restores the count.
bool probe_semaphore_mode(int fd, uint64_t count) {
  const uint64_t added = count < 2 ? 2 : 0;
  uint64_t taken = 0;
  if (added != 0) sys(SYS_write, fd, &added, sizeof added);
  sys(SYS_read, fd, &taken, sizeof taken);
  const bool semaphore = taken == 1;
  if (semaphore && added != 0) {
    sys(SYS_read, fd, &taken, sizeof taken);
  } else if (const uint64_t owed = taken - added; owed != 0) {
    sys(SYS_write, fd, &owed, sizeof owed);
  }
  return semaphore;
}

struct Eventfd {
  OpenFileId file = kNoOpenFile;
  uint64_t count = 0;
  bool semaphore = false;

  template <class V>
  void fields(V& v) {
    v(1, "file", file);
    v(2, "count", count);
    v(3, "semaphore", semaphore);
  }

  static bool claims(const LiveFile& live) { return live.link == "anon_inode:[eventfd]"; }

  static Result<Eventfd> capture(CaptureContext& capture, const LiveFile& live) {
    CR_ASSIGN(const String info, read_fdinfo(capture, live.holders[0]));
    const auto count = number_field(info, "eventfd-count", 16);
    if (!count)
      return failure("cannot read the eventfd at ", describe_holder(capture, live.holders[0]));
    const auto mode = number_field(info, "eventfd-semaphore", 10);
    const bool has_mode = mode && !forced("no-eventfd-mode");
    return Eventfd{.count = *count,
                   .semaphore = has_mode ? *mode != 0 : probe_semaphore_mode(live.fd, *count)};
  }

  Result<Fd> restore(const RestoreContext& /*restore_context*/) const {
    const int flags = EFD_CLOEXEC | (semaphore ? EFD_SEMAPHORE : 0);
    CR_ASSIGN(Fd fd, checked_fd(sys(SYS_eventfd2, 0, flags), "cannot make an eventfd"));
    CR_TRY(check(sys(SYS_write, fd.get(), &count, sizeof count), "cannot set an eventfd"));
    return fd;
  }
};

}  // namespace

extern const Kind kEventfdKind = make_kind<EachFile<Eventfd>>(20, "eventfd");

}  // namespace cr
