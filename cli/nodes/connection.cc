// This code also runs inside the job, so it calls libc, whose wrappers translate addresses.
#include "cli/nodes/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "ckpt/state/sockets/socket.h"
#include "ckpt/sys/clock.h"

namespace cr {
namespace {

// Slurm's default for giving up on a node is as long.
constexpr int kSilentNodeSeconds = 300;
constexpr int kProbeSeconds = 20;

}  // namespace

Result<Fd> listen_on_any_port() {
  CR_ASSIGN(Fd listener, bind_all_addresses(0));
  CR_TRY(check(sys(SYS_listen, listener.get(), INT32_MAX), "cannot listen on a TCP socket"));
  return listener;
}

uint16_t port_of(const Fd& listener) { return Endpoint::of(local_address(listener.get())).port; }

void wait_for(std::span<pollfd> watched, int64_t timeout) {
  const timespec limit = to_timespec(timeout);
  ppoll(watched.data(), watched.size(), timeout < 0 ? nullptr : &limit, nullptr);
}

Result<Connection> Connection::open(const Endpoint& peer, int64_t timeout) {
  CR_ASSIGN(Fd socket, new_socket(peer.family(), SOCK_STREAM));
  const Bytes address = peer.address(peer.family());
  int error =
      connect(socket.get(), reinterpret_cast<const sockaddr*>(address.data()), address.size()) == 0
          ? 0
          : errno;
  if (error == EINPROGRESS) {
    pollfd connected{socket.get(), POLLOUT, 0};
    wait_for({&connected, 1}, timeout);
    error = connected.revents != 0 ? int_option(socket.get(), SOL_SOCKET, SO_ERROR) : ETIMEDOUT;
  }
  CR_TRY(check(-error, "cannot connect to ", peer.show()));
  set_int_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  return Connection(std::move(socket));
}

std::optional<Connection> Connection::accept(const Fd& listener) {
  Fd socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket.valid()) return std::nullopt;
  set_int_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  return Connection(std::move(socket));
}

pollfd Connection::interest() const {
  return {fd(), static_cast<short>(POLLIN | (unsent_.empty() ? 0 : POLLOUT)), 0};
}

void Connection::watch_peer_node() const {
  set_int_option(fd(), SOL_SOCKET, SO_KEEPALIVE, 1);
  set_int_option(fd(), IPPROTO_TCP, TCP_KEEPIDLE, kProbeSeconds);
  set_int_option(fd(), IPPROTO_TCP, TCP_KEEPINTVL, kProbeSeconds);
  set_int_option(fd(), IPPROTO_TCP, TCP_USER_TIMEOUT, kSilentNodeSeconds * 1000);
}

int64_t Connection::now() { return monotonic_now(); }

void Connection::queue(ByteView record) {
  const Bytes frame = make_frame(record);
  unsent_.insert(unsent_.end(), frame.begin(), frame.end());
  flush();
}

// Returns false if the connection has failed.
bool Connection::flush() {
  ByteView rest = unsent_;
  const bool is_sound = send_some(fd(), rest) >= 0;
  unsent_.erase(unsent_.begin(), is_sound ? unsent_.end() - std::ssize(rest) : unsent_.end());
  return is_sound;
}

bool Connection::finish_sending(int64_t timeout) {
  for (const int64_t start = now(); flush();) {
    if (unsent_.empty()) return true;
    if (timeout >= 0 && now() - start > timeout) break;
    pollfd writable{fd(), POLLOUT, 0};
    wait_for({&writable, 1}, timeout);
  }
  return false;
}

Status Connection::fill() {
  flush();
  for (uint8_t piece[64 * kKiB]; reader_.needs_bytes();) {
    const long got = sys_retry(SYS_recvfrom, fd(), piece, sizeof piece, MSG_DONTWAIT, 0, 0);
    if (got == -EAGAIN) break;
    if (got == 0) return failure("the connection was closed");
    CR_TRY(check(got, "the connection has failed"));
    reader_.add({piece, static_cast<size_t>(got)});
  }
  return {};
}

Status Connection::wait(int64_t start, int64_t timeout) const {
  const int64_t left = timeout - (now() - start);
  if (timeout >= 0 && left <= 0) return failure("there is no answer");
  pollfd watched = interest();
  wait_for({&watched, 1}, timeout < 0 ? timeout : left);
  return {};
}

}  // namespace cr
