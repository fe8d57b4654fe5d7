#include "ckpt/state/sockets/unix/unix.h"

namespace cr {

Status send_with_large_buffer(int fd, std::span<const Packet> packets, const Bytes& to) {
  if (packets.empty()) return {};
  const int room = int_option(fd, SOL_SOCKET, SO_SNDBUF);
  set_int_option(fd, SOL_SOCKET, SO_SNDBUF, INT32_MAX / 2);
  long result = 0;
  for (const Packet& packet : packets) {
    if (result == 0) result = send_unix_packet(fd, packet, to);
  }
  set_int_option(fd, SOL_SOCKET, SO_SNDBUF, room / 2);
  if (result == -EAGAIN || result == -EMSGSIZE) {
    return wrong_host(
        "this host's Unix sockets cannot hold the job's data in flight; raise "
        "net.core.wmem_max and net.unix.max_dgram_qlen");
  }
  return check(result, "cannot put data back into a Unix socket");
}

void apply_final_state(int fd, const UnixSocket& socket) {
  if (socket.reading_shut) sys(SYS_shutdown, fd, SHUT_RD);
  if (socket.writing_shut) sys(SYS_shutdown, fd, SHUT_WR);
  apply_all_options(fd, socket.options);
}

}  // namespace cr
