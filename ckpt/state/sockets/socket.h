// What all families of sockets share. An address is the bytes of its sockaddr.
#pragma once

#include <sys/socket.h>

#include "ckpt/state/kind.h"
#include "ckpt/state/objects/queries.h"
#include "ckpt/state/sockets/options.h"
#include "ckpt/state/sockets/queues.h"

namespace cr {

inline constexpr int kNoWait = MSG_DONTWAIT | MSG_NOSIGNAL;

// -1 if the socket has no such option.
int int_option(int fd, int level, int name);
long set_int_option(int fd, int level, int name, int value);

// AF_UNSPEC for a file that is no socket.
int family_of(const LiveFile& file);

bool is_ip(const LiveFile& file, int type, int protocol);

Result<Fd> new_socket(int family, int type, int protocol = 0);
Bytes local_address(int fd);
Bytes peer_address(int fd);  // Empty if it has none.
long bind_to(int fd, const Bytes& address);
long connect_to(int fd, const Bytes& address);
// Leaves the socket connected, as a blocking call would, but gives up after a while.
long connect_and_wait(int fd, const Bytes& address);
Result<Fd> accept_from(int listener);

// Labels the file for `ckpt inspect` and for messages.
void set_label(Capture& capture, const LiveFile& file, String label);

// Whether shutdown() has closed a socket for writing. Sends nothing. `to` is where a datagram
// socket without a peer could send.
bool is_shut_for_writing(int fd, const Bytes& to = {});

}  // namespace cr
