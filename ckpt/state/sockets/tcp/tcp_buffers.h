// Reads and refills the buffers of a TCP connection within one host. Bytes that have reached the
// receiver can be peeked at. Bytes that are still with the sender cannot, without privileges.
#pragma once

#include <netinet/tcp.h>

#include "ckpt/base/result.h"

namespace cr {

tcp_info read_tcp_info(int fd);

// Flushes the bytes that the sender is holding back, and returns whether all have arrived.
bool flush_sender(int sender, int receiver);

// Enlarges the receive buffer until the sender's FIN has arrived. Returns false after two seconds.
bool receive_until_fin(int receiver);

// Enlarges the receive buffer until all sent bytes have arrived, for at most two seconds.
void await_delivery(int sender, int receiver);

// Whether refill() is sure to fit the bytes in flight, both here and on a new connection.
bool can_refill(int sender, int receiver);

// Reads the bytes that have arrived, and appends them to `bytes`.
void take_unread(int receiver, Bytes& bytes);
// Reads and removes all bytes in flight, including those that are still with the sender.
Bytes drain(int sender, int receiver);
// Sends `bytes` again, and returns false if they do not fit. `receiver` is -1 if the connection has
// not been accepted.
bool refill(int sender, int receiver, ByteView bytes);

// Makes close() reset the connection.
void reset_on_close(int fd);

// Dissolves a client's connection, and connects it again from the same address.
bool connect_again(int fd, const Bytes& local, const Bytes& peer);

}  // namespace cr
