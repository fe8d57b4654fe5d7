// The bytes in flight on a connection within one host. Those that have reached the receiver can be
// peeked at; those still with the sender cannot, without privileges.
#pragma once

#include "ckpt/sys/result.h"

namespace cr {

// Whether the job has set SO_SNDBUF or SO_RCVBUF itself. Before Linux 5.14 this is known only of
// sockets that have no connection.
bool is_buffer_fixed(int fd, int option);

// Sends what the sender holds back, and says whether all of it has arrived.
bool settle(int sender, int receiver);

// Makes room at the receiver until the sender's FIN has arrived, for a short time at most.
bool receive_to_the_end(int receiver);

// The same, until the receiver has all that was sent.
void await_delivery(int sender, int receiver);

// Whether refill() is sure to take what is in flight now, here and on a new connection.
bool can_refill(int sender, int receiver);

Bytes drain(int sender, int receiver);
// `receiver` is -1 if it has not been accepted. Returns false if the bytes do not fit.
bool refill(int sender, int receiver, ByteView bytes);

// Makes close() reset the connection.
void reset_on_close(int fd);

}  // namespace cr
