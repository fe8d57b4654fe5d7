#include "ckpt/state/sockets/socket.h"

#include "ckpt/sys/forced.h"

namespace cr {
namespace {

constexpr int kTimeoutMs = 10000;

Bytes read_address(long call, int fd) {
  Bytes address(sizeof(sockaddr_storage));
  socklen_t size = address.size();
  address.resize(sys(call, fd, address.data(), &size) < 0 ? 0 : size);
  return address;
}

}  // namespace

int int_option(int fd, int level, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return sys(SYS_getsockopt, fd, level, name, &value, &size) < 0 ? -1 : value;
}

long set_int_option(int fd, int level, int name, int value) {
  return sys(SYS_setsockopt, fd, level, name, &value, sizeof value);
}

int family_of(const LiveFile& file) {
  return S_ISSOCK(file.status.st_mode) ? int_option(file.fd, SOL_SOCKET, SO_DOMAIN) : AF_UNSPEC;
}

bool is_ip(const LiveFile& file, int type, int protocol) {
  const int family = family_of(file);
  return (family == AF_INET || family == AF_INET6) &&
         int_option(file.fd, SOL_SOCKET, SO_TYPE) == type &&
         int_option(file.fd, SOL_SOCKET, SO_PROTOCOL) == protocol;
}

Result<Fd> new_socket(int family, int type, int protocol) {
  const long fd = sys(SYS_socket, family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol);
  if (fd == -EAFNOSUPPORT && family == AF_INET6) {
    return wrong_host("the job has an IPv6 socket, and this host has no IPv6");
  }
  return checked_fd(fd, "cannot make a socket");
}

Bytes local_address(int fd) { return read_address(SYS_getsockname, fd); }

Bytes peer_address(int fd) { return read_address(SYS_getpeername, fd); }

long bind_to(int fd, const Bytes& address) {
  return sys(SYS_bind, fd, address.data(), address.size());
}

long connect_to(int fd, const Bytes& address) {
  return sys(SYS_connect, fd, address.data(), address.size());
}

long connect_and_wait(int fd, const Bytes& address) {
  const auto flags = without_blocking(fd);
  const long result = connect_to(fd, address);
  if (result != -EINPROGRESS) return result;
  poll_for(fd, POLLOUT, kTimeoutMs);
  return connect_to(fd, address);
}

Result<Fd> accept_from(int listener) {
  poll_for(listener, POLLIN, kTimeoutMs);
  return checked_fd(sys(SYS_accept4, listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK),
                    "cannot connect two of the job's sockets");
}

void set_label(CaptureContext& capture, const LiveFile& file, String label) {
  capture.snapshot.open_files[file.id - 1].label = std::move(label);
}

bool is_shut_for_writing(int fd, const Bytes& to) {
  // The kernel checks for a shutdown before it faults on the null buffer.
  const bool is_stream = int_option(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM;
  return sys(SYS_sendto, fd, nullptr, is_stream ? 0 : 1, kNoWait, to.empty() ? nullptr : to.data(),
             to.size()) == -EPIPE;
}

int buffer_locks(int fd) {
  return forced("no-buffer-lock") ? -1 : int_option(fd, SOL_SOCKET, kBufferLock);
}

// Reading SO_ERROR clears the error that the reset has left.
void disconnect(int fd) {
  sockaddr none{AF_UNSPEC};
  sys(SYS_connect, fd, &none, sizeof none);
  int_option(fd, SOL_SOCKET, SO_ERROR);
}

}  // namespace cr
