// Wrappers of poll(), select() and epoll_wait(), and of their variants. They repeat a wait that one
// of ckpt's signals has interrupted (retry.h), and hide a signalfd that is ready only because of a
// trigger (signalfd_filter.h).
#include <alloca.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include "ckpt/sys/file.h"
#include "ckpt/sys/futex.h"
#include "runtime/files/journal_scope.h"
#include "runtime/wrappers/waits/retry.h"
#include "runtime/wrappers/waits/signalfd_filter.h"

namespace cr {
namespace {

// poll() has no side effects, so after a trigger the call is simply repeated.
template <class Timeout, class Call>
int retry_poll(Timeout timeout, Call call) {
  return retry_wait_for(timeout, [&](Timeout left) {
    return wait_without_triggers([&] { return call(left); }, [](int /*ready*/) { return 0; });
  });
}

template <class Timeout, class Call>
int retry_epoll_wait(int epoll, epoll_event* events, Timeout timeout, Call call) {
  return retry_wait_for(timeout, [&](Timeout left) {
    return wait_without_triggers(
        [&] { return mark_spurious_eintr_for_retry([&] { return call(left); }); },
        [&](int ready) { return filter_epoll_events(epoll, events, ready); });
  });
}

// The kernel reads no more bits of a set than the descriptor table has slots. So programs may pass
// their limit on descriptors as the count, with sets of the usual size, and other data or no memory
// at all may lie behind a set.
size_t accessible_bytes(const fd_set* set, size_t size) {
  if (set == nullptr) return 0;
  const uint64_t start = address_of(set);
  for (uint64_t page = round_up(start + sizeof *set, kPageSize); page < start + size;
       page += kPageSize) {
    if (!can_store_to(page)) return page - start;
  }
  return size;
}

size_t slots_in_descriptor_table() {
  StackText<64> path;
  path.add("/proc/self/task/").add_number(own_tid()).add("/status");
  uint64_t slots = FD_SETSIZE;
  // To open the file in the job's own table could make that table grow.
  run_with_empty_descriptor_table([&] {
    char status[1024];
    const Fd file(sys(SYS_openat, AT_FDCWD, path.c_str(), O_RDONLY | O_CLOEXEC));
    const Text text(status, std::max(sys(SYS_read, file.get(), status, sizeof status), 0L));
    slots = parse_unsigned(find_field(text, "FDSize").value_or("")).value_or(slots);
  });
  return slots;
}

// A successful select() overwrites its sets, so they are copied in case the call must be repeated.
template <class Call>
int select_once(int count, const std::array<fd_set*, 3>& sets, Call call) {
  constexpr int kMaxDescriptors = 1 << 16;
  if (!may_have_signalfd || count <= 0 || count > kMaxDescriptors) return call();
  const size_t size = (count + 7) / 8;
  auto* copies = static_cast<char*>(alloca(sets.size() * size));
  std::array<size_t, 3> copied{};
  for (size_t i = 0; i < sets.size(); i++) {
    copied[i] = accessible_bytes(sets[i], size);
    if (copied[i] != 0) std::memcpy(copies + i * size, sets[i], copied[i]);
  }
  return wait_without_triggers(call, [&](int /*ready*/) {
    const size_t overwritten = count <= FD_SETSIZE ? size : slots_in_descriptor_table() / 8;
    for (size_t i = 0; i < sets.size(); i++) {
      if (copied[i] != 0) std::memcpy(sets[i], copies + i * size, std::min(copied[i], overwritten));
    }
    return 0;
  });
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER int poll(pollfd* fds, nfds_t count, int timeout) {
  return retry_poll(timeout, [&](int left) { return CR_NEXT(poll)(fds, count, left); });
}

CR_WRAPPER int ppoll(pollfd* fds, nfds_t count, const timespec* timeout, const sigset_t* mask) {
  const MaskedWait wait(mask);
  return retry_poll(
      timeout, [&](const timespec* left) { return CR_NEXT(ppoll)(fds, count, left, wait.mask()); });
}

// _FORTIFY_SOURCE turns poll() and ppoll() into these.
CR_WRAPPER int __poll_chk(pollfd* fds, nfds_t count, int timeout, size_t size) {
  return retry_poll(timeout, [&](int left) { return CR_NEXT(__poll_chk)(fds, count, left, size); });
}

CR_WRAPPER int __ppoll_chk(pollfd* fds, nfds_t count, const timespec* timeout, const sigset_t* mask,
                           size_t size) {
  const MaskedWait wait(mask);
  return retry_poll(timeout, [&](const timespec* left) {
    return CR_NEXT(__ppoll_chk)(fds, count, left, wait.mask(), size);
  });
}

// When select() fails, the kernel leaves the sets unchanged but writes the time left into
// `timeout`.
CR_WRAPPER int select(int count, fd_set* readable, fd_set* writable, fd_set* exceptional,
                      timeval* timeout) {
  const timeval whole = timeout != nullptr ? *timeout : timeval{};
  const bool timed = whole.tv_sec != 0 || whole.tv_usec != 0;
  const Countdown countdown(timed);
  return retry_wait([&](bool again) {
    if (again && timed) {
      const timespec left = to_timespec(countdown.left_of(to_nanoseconds(whole)));
      *timeout = {left.tv_sec, (left.tv_nsec + kMicrosecond - 1) / kMicrosecond};
    }
    return select_once(count, {readable, writable, exceptional}, [&] {
      return CR_NEXT(select)(count, readable, writable, exceptional, timeout);
    });
  });
}

CR_WRAPPER int pselect(int count, fd_set* readable, fd_set* writable, fd_set* exceptional,
                       const timespec* timeout, const sigset_t* mask) {
  const MaskedWait wait(mask);
  return retry_wait_for(timeout, [&](const timespec* left) {
    return select_once(count, {readable, writable, exceptional}, [&] {
      return CR_NEXT(pselect)(count, readable, writable, exceptional, left, wait.mask());
    });
  });
}

CR_WRAPPER int epoll_wait(int fd, epoll_event* events, int count, int timeout) {
  return retry_epoll_wait(fd, events, timeout,
                          [&](int left) { return CR_NEXT(epoll_wait)(fd, events, count, left); });
}

CR_WRAPPER int epoll_pwait(int fd, epoll_event* events, int count, int timeout,
                           const sigset_t* mask) {
  const MaskedWait wait(mask);
  return retry_epoll_wait(fd, events, timeout, [&](int left) {
    return CR_NEXT(epoll_pwait)(fd, events, count, left, wait.mask());
  });
}

CR_WRAPPER int epoll_pwait2(int fd, epoll_event* events, int count, const timespec* timeout,
                            const sigset_t* mask) {
  const MaskedWait wait(mask);
  return retry_epoll_wait(fd, events, timeout, [&](const timespec* left) {
    return CR_NEXT(epoll_pwait2, Home{35})(fd, events, count, left, wait.mask());
  });
}
