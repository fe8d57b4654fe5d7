// Wrappers of poll(), select() and epoll_wait(), and of their variants. They repeat a wait that one
// of ckpt's signals has interrupted (retry.h), and hide a signalfd that is ready only because of a
// trigger (signalfd_filter.h).
#include <alloca.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include "ckpt/sys/file.h"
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
// their limit on descriptors as the count, with sets of the usual size.
int bits_read_by_select(int count) {
  if (count <= FD_SETSIZE) return count;
  char status[1024];
  const Fd file(sys(SYS_openat, AT_FDCWD, "/proc/thread-self/status", O_RDONLY | O_CLOEXEC));
  const Text text(status, std::max(sys(SYS_read, file.get(), status, sizeof status), 0L));
  const auto slots = parse_unsigned(find_field(text, "FDSize").value_or(""));
  return static_cast<int>(std::min<uint64_t>(count, slots.value_or(count)));
}

// A successful select() overwrites its sets, so they are copied in case the call must be repeated.
template <class Call>
int select_once(int count, const std::array<fd_set*, 3>& sets, Call call) {
  constexpr int kMaxDescriptors = 1 << 16;
  const int bits = may_have_signalfd ? bits_read_by_select(count) : 0;
  if (bits <= 0 || bits > kMaxDescriptors) return call();
  const size_t size = (bits + 7) / 8;
  auto* copies = static_cast<char*>(alloca(sets.size() * size));
  for (size_t i = 0; i < sets.size(); i++) {
    if (sets[i] != nullptr) std::memcpy(copies + i * size, sets[i], size);
  }
  return wait_without_triggers(call, [&](int /*ready*/) {
    for (size_t i = 0; i < sets.size(); i++) {
      if (sets[i] != nullptr) std::memcpy(sets[i], copies + i * size, size);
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
