// The system calls that all socket families share. An address is the bytes of its sockaddr.
#pragma once

#include <sys/socket.h>

#include "ckpt/state/kind/fd_queries.h"
#include "ckpt/state/kind/kind.h"
#include "ckpt/state/sockets/options.h"
#include "ckpt/state/sockets/queues.h"

namespace cr {

inline constexpr int kNoWait = MSG_DONTWAIT | MSG_NOSIGNAL;

// Returns -1 if the socket has no such option.
int int_option(int fd, int level, int name);
long set_int_option(int fd, int level, int name, int value);

// Returns AF_UNSPEC for a file that is not a socket.
int family_of(const LiveFile& file);

bool is_ip(const LiveFile& file, int type, int protocol);

Result<Fd> new_socket(int family, int type, int protocol = 0);
Bytes local_address(int fd);
Bytes peer_address(int fd);  // Empty if there is no peer.
long bind_to(int fd, const Bytes& address);
long connect_to(int fd, const Bytes& address);
// Connects and waits for the result as a blocking connect() would, for at most ten seconds.
long connect_and_wait(int fd, const Bytes& address);
Result<Fd> accept_from(int listener);

// Labels the file for `ckpt inspect` and for messages.
void set_label(CaptureContext& capture, const LiveFile& file, String label);

// Whether shutdown() has closed the socket for writing. Sends nothing. For a datagram socket
// without a peer, `to` must be an address that it could send to.
bool is_shut_for_writing(int fd, const Bytes& to = {});

// SO_BUF_LOCK and its bits, which say that a buffer's size was set and is no longer auto-tuned.
inline constexpr int kBufferLock = 72;
inline constexpr int kSendLock = 1;
inline constexpr int kReceiveLock = 2;

// Returns those bits, or -1 before Linux 5.14.
int buffer_locks(int fd);

// Resets a TCP socket's connection, so that the socket can connect again.
void disconnect(int fd);

}  // namespace cr
