/* The pipes, sockets, terminals and message queues of a generated job. Not all can be read from
 * outside, so each carries an endless pattern, and whichever process reads checks it. */
#pragma once

#include <mqueue.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <termios.h>

#include "../newer_constants.h"
#include "../peers.h"
#include "chance.h"
#include "contract.h"

enum QueueKind { PIPE, UNIX_STREAM, UNIX_PACKETS, TCP, UDP, PTY, POSIX_QUEUE, UNACCEPTED, KINDS };
enum { MOST_QUEUES = 4, MESSAGE_SIZE = 200 };

struct Queue {
  enum QueueKind kind;
  int writer;
  int reader; /* The listener, if the writer has yet to be accepted. */
  size_t sent;
  size_t received;
};

/* Shared by all processes, which take turns. */
static struct Queue* const queues = (struct Queue*)(GENERATED_AREA + 4096);
static unsigned queue_count;

static inline void set_option(int fd, int level, int name, int value) {
  setsockopt(fd, level, name, &value, sizeof value);
}

static inline void set_some_option(int fd) {
  static const int options[][2] = {
      {SOL_SOCKET, SO_KEEPALIVE}, {SOL_SOCKET, SO_REUSEADDR}, {SOL_SOCKET, SO_PRIORITY},
      {SOL_SOCKET, SO_RXQ_OVFL},  {SOL_SOCKET, SO_BROADCAST}, {SOL_SOCKET, SO_REUSEPORT},
      {IPPROTO_IP, IP_RECVTOS},   {IPPROTO_IP, IP_RECVOPTS},  {IPPROTO_IP, IP_MINTTL},
      {IPPROTO_TCP, TCP_NODELAY}, {IPPROTO_TCP, TCP_KEEPCNT}, {IPPROTO_TCP, TCP_INQ}};
  const int* option = ANY(options);
  set_option(fd, option[0], option[1], (int)below(4));
}

static inline void connect_over_ip(struct Queue* queue, int type) {
  struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  const int server = socket(AF_INET, type, 0);
  queue->writer = socket(AF_INET, type, 0);
  if (type == SOCK_STREAM) {
    /* Small buffers fill soon, and bytes that are still with the sender take the hard way. Without
     * TIME_WAIT, thousands of rounds do not use up the ports. */
    set_option(server, SOL_SOCKET, SO_RCVBUF, 4096);
    set_option(queue->writer, SOL_SOCKET, SO_SNDBUF, 16384);
    setsockopt(server, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    setsockopt(queue->writer, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
  }
  EXPECT(bind(server, (struct sockaddr*)&address, sizeof address) == 0);
  EXPECT(getsockname(server, (struct sockaddr*)&address, &(socklen_t){sizeof address}) == 0);
  EXPECT(type == SOCK_DGRAM || listen(server, 4) == 0);
  EXPECT(connect(queue->writer, (struct sockaddr*)&address, sizeof address) == 0);
  queue->reader = type == SOCK_DGRAM ? server : accept(server, NULL, NULL);
  if (type == SOCK_STREAM && one_in(2)) close(server);
}

static inline void connect_unaccepted(struct Queue* queue) {
  struct sockaddr_un name = {AF_UNIX, ""};
  snprintf(name.sun_path, sizeof name.sun_path, "socket-%u", queue_count);
  queue->reader = socket(AF_UNIX, SOCK_STREAM, 0);
  queue->writer = socket(AF_UNIX, SOCK_STREAM, 0);
  EXPECT(bind(queue->reader, (struct sockaddr*)&name, sizeof name) == 0);
  EXPECT(listen(queue->reader, 2) == 0);
  EXPECT(connect(queue->writer, (struct sockaddr*)&name, sizeof name) == 0);
}

static inline void open_pty(struct Queue* queue) {
  const int master = posix_openpt(O_RDWR | O_NOCTTY);
  EXPECT(unlockpt(master) == 0);
  const int slave = open(ptsname(master), O_RDWR | O_NOCTTY);
  struct termios modes;
  EXPECT(tcgetattr(slave, &modes) == 0);
  cfmakeraw(&modes);
  EXPECT(tcsetattr(slave, TCSANOW, &modes) == 0);
  queue->writer = one_in(2) ? master : slave;
  queue->reader = master + slave - queue->writer;
}

static inline void open_posix_queue(struct Queue* queue) {
  char name[32];
  snprintf(name, sizeof name, "/generated-%d", getpid());
  struct mq_attr limits = {.mq_maxmsg = 8, .mq_msgsize = MESSAGE_SIZE};
  queue->writer = mq_open(name, O_WRONLY | O_CREAT | O_EXCL, 0600, &limits);
  queue->reader = mq_open(name, O_RDONLY);
  EXPECT(mq_unlink(name) == 0);
}

static inline void add_queue(enum QueueKind kind) {
  struct Queue* queue = &queues[queue_count];
  int ends[2] = {-1, -1};
  if (kind == PIPE) EXPECT(pipe(ends) == 0);
  if (kind == UNIX_STREAM || kind == UNIX_PACKETS) {
    EXPECT(socketpair(AF_UNIX, kind == UNIX_STREAM ? SOCK_STREAM : SOCK_SEQPACKET, 0, ends) == 0);
  }
  *queue = (struct Queue){kind, ends[1], ends[0]};
  if (kind == TCP || kind == UDP) connect_over_ip(queue, kind == TCP ? SOCK_STREAM : SOCK_DGRAM);
  if (kind == UNACCEPTED) connect_unaccepted(queue);
  if (kind == PTY) open_pty(queue);
  if (kind == POSIX_QUEUE) open_posix_queue(queue);
  EXPECT(fcntl(queue->writer, F_SETFL, O_NONBLOCK) == 0 && queue->reader >= 0);
  if (one_in(4)) {
    struct epoll_event event = {EPOLLIN, {.u64 = below(1000)}};
    EXPECT(epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, queue->writer, &event) == 0);
  }
  queue_count++;
}

/* The descriptor that goes with the bytes is an eventfd that holds their position. */
static inline ssize_t send_with_descriptor(const struct Queue* queue, struct iovec part) {
  const int fd = eventfd(queue->sent + 1, 0);
  union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof fd)];
  } control = {{CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}};
  memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
  const ssize_t put =
      sendmsg(queue->writer, &(struct msghdr){0, 0, &part, 1, &control, sizeof control}, 0);
  close(fd);
  return put;
}

static inline void send_more(struct Queue* queue, size_t size) {
  char bytes[16384];
  const bool has_packets =
      queue->kind == UNIX_PACKETS || queue->kind == UDP || queue->kind == POSIX_QUEUE;
  /* A full UDP socket drops datagrams, and a full terminal takes long to refill. */
  if (queue->sent - queue->received > (queue->kind == TCP ? 30000 : 3000)) return;
  if (queue->kind != TCP) size = 1 + size % (has_packets ? MESSAGE_SIZE : 1000);
  for (size_t i = 0; i < size; i++) bytes[i] = (char)pattern_byte(queue->sent + i, 0);
  ssize_t put = 0;
  if (queue->kind == POSIX_QUEUE) {
    put = mq_send(queue->writer, bytes, size, 0) == 0 ? (ssize_t)size : 0;
  } else if ((queue->kind == UNIX_STREAM || queue->kind == UNIX_PACKETS) && one_in(4)) {
    put = send_with_descriptor(queue, (struct iovec){bytes, size});
  } else {
    put = write(queue->writer, bytes, size);
  }
  if (put > 0) queue->sent += put;
}

static inline ssize_t receive_with_descriptor(const struct Queue* queue, struct iovec part) {
  union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
  } control;
  struct msghdr message = {NULL, 0, &part, 1, &control, sizeof control};
  const ssize_t got = recvmsg(queue->reader, &message, 0);
  if (got <= 0 || message.msg_controllen == 0) return got;
  int fd = -1;
  eventfd_t position = 0;
  memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
  EXPECT(eventfd_read(fd, &position) == 0 && close(fd) == 0);
  EXPECT(position > queue->received && position <= queue->received + got);
  return got;
}

static inline void receive_once(struct Queue* queue) {
  char bytes[65536];
  ssize_t got = 0;
  EXPECT(poll(&(struct pollfd){queue->reader, POLLIN, 0}, 1, 10000) == 1);
  if (queue->kind == POSIX_QUEUE) {
    got = mq_receive(queue->reader, bytes, sizeof bytes, NULL);
  } else if (queue->kind == UNIX_STREAM || queue->kind == UNIX_PACKETS) {
    got = receive_with_descriptor(queue, (struct iovec){bytes, sizeof bytes});
  } else {
    got = read(queue->reader, bytes, sizeof bytes);
  }
  EXPECT(got > 0 && queue->received + got <= queue->sent);
  for (ssize_t i = 0; i < got; i++) EXPECT((uint8_t)bytes[i] == pattern_byte(queue->received++, 0));
}

static inline void change_queues(void) {
  for (struct Queue* queue = queues; queue < queues + queue_count; queue++) {
    if (queue->kind != UNACCEPTED && queue->received < queue->sent && one_in(3))
      receive_once(queue);
    for (unsigned left = 1 + below(2); left > 0; left--) send_more(queue, 1 + below(16000));
    if (one_in(2)) set_some_option(one_in(2) ? queue->reader : queue->writer);
  }
}

/* No step may follow this one, since only the caller gets the connections that it accepts. */
static inline void drain_queues(void) {
  for (struct Queue* queue = queues; queue < queues + queue_count; queue++) {
    if (queue->kind == UNACCEPTED) {
      EXPECT(is_readable(queue->reader));
      queue->reader = accept(queue->reader, NULL, NULL);
    }
    while (queue->received < queue->sent) receive_once(queue);
    EXPECT(!is_readable(queue->reader));
  }
}
