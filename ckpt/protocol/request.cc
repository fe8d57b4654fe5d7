#include "ckpt/protocol/request.h"

#include <sys/mman.h>
#include <sys/uio.h>

#include "ckpt/base/stack_text.h"
#include "ckpt/sys/channel.h"
#include "ckpt/sys/clock.h"

namespace cr {
namespace {

// The kind and the protocol travel in the low bits of si_errno, and kTag in its high bits marks the
// signal as a request. si_uid could not carry them, because the kernel translates that field
// between user namespaces.
constexpr int kTag = 0x636b7000;
constexpr int kKindMask = 0xff;
constexpr int kProtocolMask = 0xf00;  // Holds the version less one.
constexpr int kProtocolShift = 8;

}  // namespace

siginfo_t request_info(Request request) {
  siginfo_t info{};
  info.si_signo = kControlSignal;
  info.si_code = SI_QUEUE;
  info.si_errno = kTag | static_cast<int>(request.protocol - 1) << kProtocolShift |
                  static_cast<int>(request.kind);
  info.si_pid = own_pid();
  info.si_value.sival_ptr = pointer_to<void>(request.value);
  return info;
}

long send_request(int pid, Request request) {
  const siginfo_t info = request_info(request);
  return sys(SYS_rt_sigqueueinfo, pid, kControlSignal, &info);
}

long send_request_to_thread(int tid, Request request) {
  const siginfo_t info = request_info(request);
  return sys(SYS_rt_tgsigqueueinfo, info.si_pid, tid, kControlSignal, &info);
}

std::optional<Request> as_request(const siginfo_t& info) {
  if (info.si_code != SI_QUEUE || (info.si_errno & ~(kKindMask | kProtocolMask)) != kTag)
    return std::nullopt;
  const uint32_t protocol = ((info.si_errno & kProtocolMask) >> kProtocolShift) + 1;
  return Request{static_cast<RequestKind>(info.si_errno & kKindMask),
                 address_of(info.si_value.sival_ptr), info.si_pid, protocol};
}

void send_reply(uint64_t nonce, Reply reply, Text message) {
  SocketName name(nonce);
  iovec pieces[] = {{&reply, 1}, {const_cast<char*>(message.data()), message.size()}};
  const msghdr datagram{
      .msg_name = &name.address, .msg_namelen = name.size, .msg_iov = pieces, .msg_iovlen = 2};
  const auto send = [&] {
    const long opened = sys(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const Fd socket(opened);
    return socket.valid() ? sys(SYS_sendmsg, socket.get(), &datagram, MSG_NOSIGNAL) : opened;
  };
  // The outcome is sent only once, and the requester waits for it.
  reply == Reply::kReceived ? send() : retry_during_shortage(send);
}

void refuse_protocol(const Request& request) {
  StackText<256> reason;
  reason.add("the request needs protocol ").add_number(request.protocol);
  reason.add(", but the job runs under ckpt " CKPT_VERSION ", which has protocol ");
  reason.add_number(kRequestProtocol).add("; ask it with the command of that version");
  send_reply(request.value, Reply::kFailed, reason.text());
}

long map_marker(uint64_t address) {
  const long fd = sys(SYS_memfd_create, "ckpt-job", MFD_CLOEXEC);
  if (fd < 0) return fd;
  const Fd file(fd);
  return sys(SYS_mmap, address, kPageSize, PROT_NONE, MAP_PRIVATE | (address != 0 ? MAP_FIXED : 0),
             file.get(), 0);
}

}  // namespace cr
