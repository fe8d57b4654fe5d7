/* What sockets hold beside their data: descriptors in flight, clients that wait, options and
 * shutdown state. */
#include <arpa/inet.h>
#include <linux/filter.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "peers.h"

union Control {
  struct cmsghdr header;
  char bytes[CMSG_SPACE(sizeof(struct ucred))];
};

static void send_descriptor(int socket, const char* text, int fd) {
  union Control control = {{CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}};
  struct iovec part = {(char*)text, strlen(text)};
  const struct msghdr message = {NULL, 0, &part, 1, &control, CMSG_SPACE(sizeof fd)};
  memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
  EXPECT(sendmsg(socket, &message, 0) == (ssize_t)part.iov_len);
}

/* Receives exactly `text`. Returns the first number in its control message, or -1. */
static int receive_with_control(int socket, const char* text) {
  char got[64];
  union Control control;
  struct iovec part = {got, strlen(text)};
  struct msghdr message = {NULL, 0, &part, 1, &control, sizeof control};
  EXPECT(recvmsg(socket, &message, MSG_DONTWAIT) == (ssize_t)part.iov_len);
  EXPECT(memcmp(got, text, part.iov_len) == 0);
  int number = -1;
  if (message.msg_controllen > 0) memcpy(&number, CMSG_DATA(&control.header), sizeof number);
  return number;
}

static void set(int fd, int level, int name, int value) {
  EXPECT(setsockopt(fd, level, name, &value, sizeof value) == 0);
}

static int get(int fd, int level, int name) {
  int value = -1;
  EXPECT(getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}) == 0);
  return value;
}

static void descriptors_in_flight(void) {
  int stream[2], inner[2], pipe_ends[2];
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, stream) == 0 && pipe(pipe_ends) == 0);
  EXPECT(socketpair(AF_UNIX, SOCK_DGRAM, 0, inner) == 0);
  const int file = open("file", O_RDWR | O_CREAT, 0600), event = eventfd(7, 0);
  say(file, "abc");
  say(stream[0], "plain");
  send_descriptor(stream[0], "pipe", pipe_ends[1]);
  send_descriptor(stream[0], "file", file);
  send_descriptor(inner[0], "event", event);
  send_descriptor(stream[0], "socket", inner[1]);
  say(stream[0], "end");
  EXPECT(close(pipe_ends[1]) == 0 && close(event) == 0 && close(inner[1]) == 0);
  await_checkpoints();
  EXPECT(receive_with_control(stream[1], "plain") == -1 && !is_readable(pipe_ends[0]));
  const int writer = receive_with_control(stream[1], "pipe");
  say(writer, "through");
  EXPECT(close(writer) == 0 && hears(pipe_ends[0], "through") && hears(pipe_ends[0], ""));
  say(receive_with_control(stream[1], "file"), "de");
  EXPECT(lseek(file, 0, SEEK_CUR) == 5);
  eventfd_t count = 0;
  const int socket = receive_with_control(stream[1], "socket");
  EXPECT(eventfd_read(receive_with_control(socket, "event"), &count) == 0 && count == 7);
  EXPECT(receive_with_control(stream[1], "end") == -1);
}

static void special_locked_file_in_flight(void) {
  int ends[2];
  const int file = open("file", O_RDWR | O_CREAT, 0600);
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && flock(file, LOCK_EX) == 0);
  send_descriptor(ends[0], "x", file);
  EXPECT(close(file) == 0);
  await_checkpoints();
  EXPECT(flock(open("file", O_RDWR), LOCK_EX | LOCK_NB) == -1);
  EXPECT(receive_with_control(ends[1], "x") >= 0);
}

static void tree_messages_keep_their_sender(void) {
  int ends[2];
  EXPECT(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
  set(ends[1], SOL_SOCKET, SO_PASSCRED, 1);
  const pid_t child = fork();
  if (child == 0) say(ends[0], "child");
  while (child == 0) pause();
  EXPECT(becomes_readable(ends[1]));
  await_checkpoints();
  EXPECT(receive_with_control(ends[1], "child") == child && kill(child, SIGKILL) == 0);
}

static void tree_clients_wrote_before_they_were_accepted(void) {
  const struct sockaddr_un name = {AF_UNIX, "server"};
  const int listener = socket(AF_UNIX, SOCK_STREAM, 0), watcher = epoll_create1(0);
  EXPECT(bind(listener, (const struct sockaddr*)&name, sizeof name) == 0);
  EXPECT(listen(listener, 3) == 0);
  int clients[4], go[2];
  const char* words[] = {"waits", "", "closed", "shut"};
  for (int i = 0; i < 4; i++) {
    clients[i] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    EXPECT(connect(clients[i], (const struct sockaddr*)&name, sizeof name) == 0);
    say(clients[i], words[i]);
  }
  set(clients[0], SOL_SOCKET, SO_SNDBUF, 20000);
  struct epoll_event event = {EPOLLIN, {.u32 = 42}};
  EXPECT(epoll_ctl(watcher, EPOLL_CTL_ADD, clients[0], &event) == 0);
  EXPECT(close(clients[2]) == 0 && shutdown(clients[3], SHUT_WR) == 0 && pipe(go) == 0);
  const pid_t child = fork();
  if (child == 0) {
    EXPECT(hears(go[0], "go"));
    say(clients[1], "from the child");
    _exit(0);
  }
  await_checkpoints();
  EXPECT(epoll_wait(watcher, &event, 1, 0) == 0 && fcntl(clients[0], F_GETFD) == FD_CLOEXEC);
  EXPECT(get(clients[0], SOL_SOCKET, SO_SNDBUF) == 40000 && fcntl(clients[0], F_GETFL) == O_RDWR);
  int servers[4];
  for (int i = 0; i < 4; i++) servers[i] = accept(listener, NULL, NULL);
  say(go[1], "go");
  EXPECT(hears(servers[0], "waits") && hears(servers[1], "from the child"));
  for (int i = 2; i < 4; i++) EXPECT(hears(servers[i], words[i]) && hears(servers[i], ""));
  say(servers[0], "answer");
  EXPECT(epoll_wait(watcher, &event, 1, 0) == 1 && event.data.u32 == 42);
  EXPECT(hears(clients[0], "answer") && !is_readable(listener));
  expect_success(child);
}

static void peer_closed_with_data_unread(void) {
  int ends[2];
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  say(ends[0], "ignored");
  say(ends[1], "last");
  EXPECT(close(ends[1]) == 0);
  await_checkpoints();
  char text[4];
  EXPECT(read(ends[0], text, 4) == 4);
  EXPECT(read(ends[0], text, 4) == -1 && errno == ECONNRESET);
}

/* Gives `address` its port if it has none. */
static int bound(int type, int sharing, struct sockaddr_in* address) {
  const int fd = socket(AF_INET, type, 0);
  if (sharing != 0) set(fd, SOL_SOCKET, sharing, 1);
  EXPECT(bind(fd, (struct sockaddr*)address, sizeof *address) == 0);
  EXPECT(getsockname(fd, (struct sockaddr*)address, &(socklen_t){sizeof *address}) == 0);
  EXPECT(type == SOCK_DGRAM || listen(fd, 8) == 0);
  return fd;
}

static struct sockaddr_in loopback(void) {
  return (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
}

static int dial(int type, struct sockaddr_in address) {
  const int fd = socket(AF_INET, type, 0);
  EXPECT(connect(fd, (struct sockaddr*)&address, sizeof address) == 0);
  return fd;
}

static void port_sharing_was_cleared(void) {
  const int types[] = {SOCK_STREAM, SOCK_DGRAM, SOCK_DGRAM};
  const int names[] = {SO_REUSEPORT, SO_REUSEPORT, SO_REUSEADDR};
  int fds[3][2];
  for (int i = 0; i < 3; i++) {
    struct sockaddr_in address = loopback();
    for (int j = 0; j < 2; j++) fds[i][j] = bound(types[i], names[i], &address);
    for (int j = 0; j < 2; j++) set(fds[i][j], SOL_SOCKET, names[i], 0);
  }
  struct sockaddr_in address = loopback();
  const int alone = bound(SOCK_STREAM, SO_REUSEPORT, &address);
  const int client = dial(SOCK_STREAM, address), server = accept(alone, NULL, NULL);
  set(alone, SOL_SOCKET, SO_REUSEPORT, 0);
  say(client, "hello");
  await_checkpoints();
  for (int i = 0; i < 6; i++) EXPECT(get(fds[i / 2][i % 2], SOL_SOCKET, names[i / 2]) == 0);
  EXPECT(get(alone, SOL_SOCKET, SO_REUSEPORT) == 0 && hears(server, "hello"));
  dial(SOCK_STREAM, address);
  EXPECT(becomes_readable(alone));
}

static void closed_peer_keeps_its_address(void) {
  struct sockaddr_in address = loopback(), own = {0}, found = {0};
  const int listener = bound(SOCK_STREAM, 0, &address), client = dial(SOCK_STREAM, address);
  EXPECT(close(accept(listener, NULL, NULL)) == 0 && becomes_readable(client));
  EXPECT(getsockname(client, (struct sockaddr*)&own, &(socklen_t){sizeof own}) == 0);
  await_checkpoints();
  EXPECT(getsockname(client, (struct sockaddr*)&found, &(socklen_t){sizeof found}) == 0);
  EXPECT(found.sin_port == own.sin_port);
  EXPECT(getpeername(client, (struct sockaddr*)&found, &(socklen_t){sizeof found}) == 0);
  EXPECT(found.sin_port == address.sin_port && hears(client, ""));
}

static void backlog_was_lowered(void) {
  struct sockaddr_in address = loopback();
  const struct sockaddr_un name = {AF_UNIX, "server"};
  const int tcp = bound(SOCK_STREAM, 0, &address), local = socket(AF_UNIX, SOCK_STREAM, 0);
  EXPECT(bind(local, (const struct sockaddr*)&name, sizeof name) == 0 && listen(local, 8) == 0);
  for (int i = 0; i < 5; i++) {
    dial(SOCK_STREAM, address);
    EXPECT(connect(socket(AF_UNIX, SOCK_STREAM, 0), (const struct sockaddr*)&name, sizeof name) ==
           0);
  }
  EXPECT(listen(tcp, 1) == 0 && listen(local, 1) == 0);
  await_checkpoints();
  for (int i = 0; i < 5; i++) {
    EXPECT(is_readable(tcp) && accept(tcp, NULL, NULL) >= 0);
    EXPECT(is_readable(local) && accept(local, NULL, NULL) >= 0);
  }
}

static void udp_shutdown_filter_and_groups(void) {
  struct sockaddr_in address = loopback();
  const int receiver = bound(SOCK_DGRAM, 0, &address);
  const int sender = dial(SOCK_DGRAM, address), mute = dial(SOCK_DGRAM, address);
  const int deaf = dial(SOCK_DGRAM, address);
  say(sender, "whole");
  EXPECT(becomes_readable(receiver) && shutdown(mute, SHUT_WR) + shutdown(deaf, SHUT_RD) == 0);
  struct sock_filter keep_two_bytes = BPF_STMT(BPF_RET | BPF_K, sizeof(struct udphdr) + 2);
  const struct sock_fprog filter = {1, &keep_two_bytes};
  EXPECT(setsockopt(receiver, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) == 0);
  const struct ip_mreq group = {{inet_addr("239.1.2.3")}, {htonl(INADDR_LOOPBACK)}};
  EXPECT(setsockopt(receiver, IPPROTO_IP, IP_ADD_MEMBERSHIP, &group, sizeof group) == 0);
  set(sender, IPPROTO_IP, IP_RECVORIGDSTADDR, 1);
  set(sender, SOL_SOCKET, SO_RXQ_OVFL, 1);
  await_checkpoints();
  say(sender, "trimmed");
  EXPECT(hears(receiver, "whole") && hears(receiver, "tr") && !is_readable(receiver));
  EXPECT(send(mute, "x", 1, MSG_NOSIGNAL) == -1 && errno == EPIPE && hears(deaf, ""));
  EXPECT(setsockopt(receiver, IPPROTO_IP, IP_DROP_MEMBERSHIP, &group, sizeof group) == 0);
  EXPECT(get(sender, IPPROTO_IP, IP_RECVORIGDSTADDR) && get(sender, SOL_SOCKET, SO_RXQ_OVFL));
}

static void special_losses_that_are_told(void) {
  int ends[2];
  const int watcher = epoll_create1(0), event = eventfd(0, 0);
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  EXPECT(epoll_ctl(watcher, EPOLL_CTL_ADD, event, &(struct epoll_event){EPOLLIN}) == 0);
  send_descriptor(ends[0], "x", event);
  EXPECT(close(event) == 0 && mkdir("watched", 0700) == 0);
  EXPECT(fcntl(open("watched", O_RDONLY), F_NOTIFY, DN_CREATE) == 0);
  struct sockaddr_in address = loopback();
  bound(SOCK_DGRAM, 0, &address);
  EXPECT(send(dial(SOCK_DGRAM, address), "half", 4, MSG_MORE) == 4);
  const pid_t child = fork();
  while (child == 0) pause();
  await_checkpoints();
  struct ucred peer;
  EXPECT(getsockopt(ends[0], SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0);
  EXPECT(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

RUN_SCENARIOS(SCENARIO(descriptors_in_flight), SCENARIO(tree_messages_keep_their_sender),
              SCENARIO(tree_clients_wrote_before_they_were_accepted),
              SCENARIO(peer_closed_with_data_unread), SCENARIO(port_sharing_was_cleared),
              SCENARIO(closed_peer_keeps_its_address), SCENARIO(backlog_was_lowered),
              SCENARIO(udp_shutdown_filter_and_groups), SCENARIO(special_locked_file_in_flight),
              SCENARIO(special_losses_that_are_told))
