#include "runtime/wrappers/waits/signalfd_filter.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>

#include "ckpt/base/stack_text.h"

namespace cr {
namespace {

// An epoll event carries only data that the job chose. To recognise a signalfd's events, its watch
// must be noted when the job adds it.
struct EpollWatch {
  int epoll = -1;
  int fd = -1;
  epoll_event event{};
};

EpollWatch epoll_watches[16];
std::atomic<size_t> epoll_watch_count = 0;

void note_epoll_change(int epoll, int operation, int fd, const epoll_event* event) {
  for (EpollWatch& watch : epoll_watches) {
    if (watch.epoll == epoll && watch.fd == fd) {
      watch = operation == EPOLL_CTL_MOD ? EpollWatch{epoll, fd, *event} : EpollWatch();
    }
  }
  if (operation == EPOLL_CTL_ADD && is_signalfd(fd)) {
    epoll_watches[epoll_watch_count++ % std::size(epoll_watches)] = {epoll, fd, *event};
  }
}

// Whether the event is for a signalfd that is no longer readable, because its trigger has been
// taken away.
bool is_stale(int epoll, const epoll_event& event) {
  for (EpollWatch& watch : epoll_watches) {
    if (watch.epoll != epoll || watch.event.data.u64 != event.data.u64) continue;
    pollfd readable{.fd = watch.fd, .events = POLLIN};
    if (!is_signalfd(watch.fd) || sys_retry(SYS_poll, &readable, 1, 0) != 0) continue;
    // Re-arm the watch, since with EPOLLONESHOT the dropped event has disabled it.
    sys(SYS_epoll_ctl, epoll, EPOLL_CTL_MOD, watch.fd, &watch.event);
    return true;
  }
  return false;
}

}  // namespace

std::atomic<bool> may_have_signalfd = false;

bool is_signalfd(int fd) {
  constexpr Text kLink = "anon_inode:[signalfd]";
  StackText<48> path;
  char link[kLink.size() + 1];
  const long size =
      sys(SYS_readlinkat, AT_FDCWD, path.add("/proc/thread-self/fd/").add_number(fd).c_str(), link,
          sizeof link);
  return size > 0 && Text(link, size) == kLink;
}

bool is_meant_for_ckpt(const siginfo_t& info, uint32_t serial, int pid) {
  if (!job.active || !has_signal(job.membership.triggers(), info.si_signo)) return false;
  const SignalsBlocked blocked;
  if (serial == resume_serial) return divert_trigger(info);
  return info.si_pid != pid && is_trigger_from_outside(info);
}

ssize_t filter_signalfd_records(int fd, void* data, ssize_t size, uint32_t serial, int pid) {
  constexpr ssize_t kRecordSize = sizeof(signalfd_siginfo);
  if (size % kRecordSize != 0) return size;
  auto* bytes = static_cast<uint8_t*>(data);
  for (ssize_t offset = 0; offset < size;) {
    signalfd_siginfo record;
    std::memcpy(&record, bytes + offset, kRecordSize);
    siginfo_t info{};
    info.si_signo = static_cast<int>(record.ssi_signo);
    info.si_code = record.ssi_code;
    info.si_pid = static_cast<int>(record.ssi_pid);
    const bool is_trigger = has_signal(job.membership.triggers(), info.si_signo);
    if (!has_signal(kAllSignals, info.si_signo) || (is_trigger && !is_signalfd(fd))) break;
    if (is_meant_for_ckpt(info, serial, pid)) {
      size -= kRecordSize;
      std::memmove(bytes + offset, bytes + offset + kRecordSize, size - offset);
    } else {
      offset += kRecordSize;
    }
  }
  return size;
}

int filter_epoll_events(int epoll, epoll_event* events, int count) {
  const auto stale = [&](const epoll_event& event) { return is_stale(epoll, event); };
  return static_cast<int>(std::remove_if(events, events + count, stale) - events);
}

}  // namespace cr

using namespace cr;

CR_WRAPPER int signalfd(int fd, const sigset_t* set, int flags) {
  may_have_signalfd = job.active;
  return CR_NEXT(signalfd)(fd, WithoutControlSignal(set).get(), flags);
}

CR_WRAPPER int epoll_ctl(int epoll, int operation, int fd, epoll_event* event) {
  const int result = CR_NEXT(epoll_ctl)(epoll, operation, fd, event);
  if (result == 0 && may_have_signalfd) note_epoll_change(epoll, operation, fd, event);
  return result;
}
