#include "runtime/stop/spare_descriptors.h"

#include <algorithm>
#include <cstring>

#include "ckpt/sys/log.h"

namespace cr {
namespace {

constexpr int kNeeded = 8;
constexpr int64_t kPutBackTimeout = 10 * kSecond;

int count_free_numbers(int limit) {
  int free = 0;
  for (int fd = limit - 1; fd >= 0 && free < kNeeded; fd--) {
    if (sys(SYS_fcntl, fd, F_GETFD) < 0) free++;
  }
  return free;
}

// Setting a descriptor aside closes it in the job's table, which rules out three kinds of file.
// Closing any descriptor of a locked file releases the process's POSIX locks on it. Closing a
// directory ends its F_NOTIFY watch. A socket must keep its number, since the saver may have to put
// another socket there.
bool can_be_set_aside(int fd) {
  FileStatus status{};
  flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  return fd > 2 && sys(SYS_fstat, fd, &status) == 0 && !S_ISDIR(status.st_mode) &&
         !S_ISSOCK(status.st_mode) && sys(SYS_fcntl, fd, F_OFD_GETLK, &lock) == 0 &&
         lock.l_type == F_UNLCK;
}

// The kernel refuses to pass some files, such as an io_uring.
Status check_can_be_passed(std::span<const int> descriptors) {
  CR_ASSIGN(const auto ends, Channel::pair());
  return ends.first.send(0, {}, descriptors);
}

// The buffers for one recvmmsg() of two empty messages, the second of which has a descriptor.
struct TwoMessages {
  uint64_t headers[2] = {};
  iovec pieces[2] = {{&headers[0], sizeof headers[0]}, {&headers[1], sizeof headers[1]}};
  alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))] = {};
  mmsghdr messages[2] = {{{.msg_iov = &pieces[0], .msg_iovlen = 1}},
                         {{.msg_iov = &pieces[1],
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof control}}};

  bool has_first() { return std::atomic_ref(messages[0].msg_len) != 0; }
  Fd take_descriptor() {
    int fd = -1;
    const cmsghdr* rights = CMSG_FIRSTHDR(&messages[1].msg_hdr);
    if (rights != nullptr && rights->cmsg_len == CMSG_LEN(sizeof fd))
      std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    return Fd(fd);
  }
};

}  // namespace

SpareDescriptors::SpareDescriptors() {
  sys(SYS_prlimit64, 0, RLIMIT_NOFILE, nullptr, &jobs_limit_);
  raise_descriptor_limit();
}

SpareDescriptors::~SpareDescriptors() {
  const int64_t deadline = monotonic_now() + kPutBackTimeout;
  for (size_t i = 0; i < set_aside_.size(); i++) {
    // The kernel can be short of memory for a moment, and a SIGSTOP interrupts a fetch.
    for (Status done; !(done = put_back(set_aside_[i], close_on_exec_[i])).ok();) {
      if (monotonic_now() > deadline) {
        log_error(done.error());
        die("the job has lost a descriptor and ends; resume it from its last image");
      }
      sleep_for(kMillisecond);
    }
  }
  // Close the copies in storage_thread_ now. If they were left to its exit, they could stay open
  // after the job runs again.
  if (listener_ >= 0) storage_thread_.run([] { close_all_except({}); });
  sys(SYS_prlimit64, 0, RLIMIT_NOFILE, &jobs_limit_, nullptr);
}

Status SpareDescriptors::make_room() {
  const auto limit = static_cast<int>(std::min<uint64_t>(soft_limit(RLIMIT_NOFILE), INT_MAX));
  const auto missing = static_cast<size_t>(kNeeded - count_free_numbers(limit));
  Vector<int> chosen;
  for (int fd = limit - 1; fd >= 0 && chosen.size() < missing; fd--) {
    if (can_be_set_aside(fd)) chosen.push_back(fd);
  }
  if (chosen.empty()) return {};

  CR_TRY(storage_thread_.start(DescriptorTable::kCopied));
  CR_TRY(closer_.start(DescriptorTable::kShared));
  nonce_ = random_nonce();
  const auto listen = [&]() -> Status {
    close_all_except(chosen);
    CR_TRY(check_can_be_passed(chosen));
    CR_ASSIGN(Fd listener, Channel::listen(nonce_));
    listener_ = listener.release();
    return {};
  };
  Status listening;
  storage_thread_.run([&] { listening = listen(); });
  CR_TRY(listening);
  for (const int fd : chosen) {
    close_on_exec_.push_back(sys(SYS_fcntl, fd, F_GETFD) == FD_CLOEXEC);
    sys(SYS_close, fd);
  }
  set_aside_ = std::move(chosen);
  return {};
}

// The last descriptor to be put back needs the very number that the socket for receiving it has.
// A system call keeps its socket alive, so another thread closes that number while this thread is
// inside recvmmsg(). The arrival of a first message shows that the call has begun.
Result<Fd> SpareDescriptors::fetch(int number) {
  CR_ASSIGN(Channel near, Channel::connect(nonce_));
  Result<Channel> far = Channel();
  storage_thread_.run([&] {
    do {
      far = Channel::accept(listener_);
    } while (far.ok() ? far->peer_pid() != own_pid() : far.error().code == EPERM);
    if (far.ok() && !far->send(0).ok()) far = failure("cannot reach the job's own thread");
  });
  if (!far.ok()) return far.error();

  const int socket = near.fd();
  TwoMessages received;
  std::atomic<bool> has_returned = false;
  const auto close_and_send = [&] {
    while (!received.has_first() && !has_returned) sys(SYS_sched_yield);
    near = Channel();
    storage_thread_.run([&] {
      ignore(far->send(0, {}, {&number, 1}));
      far = Channel();
    });
  };
  const FunctionRef<void()> task = close_and_send;
  closer_.post(task);
  sys(SYS_recvmmsg, socket, received.messages, 2, MSG_CMSG_CLOEXEC, nullptr);
  has_returned = true;
  closer_.await();
  Fd copy = received.take_descriptor();
  if (!copy.valid()) return transient_failure("cannot get descriptor ", number, " back");
  return copy;
}

Status SpareDescriptors::put_back(int number, bool close_on_exec) {
  CR_ASSIGN(Fd copy, fetch(number));
  if (copy.get() != number) {
    return check(sys(SYS_dup3, copy.get(), number, close_on_exec ? O_CLOEXEC : 0),
                 "cannot put descriptor ", number, " back");
  }
  sys(SYS_fcntl, copy.release(), F_SETFD, close_on_exec ? FD_CLOEXEC : 0);
  return {};
}

}  // namespace cr
