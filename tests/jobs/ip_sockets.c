/* TCP and UDP on loopback. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "peers.h"

struct Address {
  union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
  };
  socklen_t size;
};

static struct Address parse(const char* host, in_port_t port) {
  struct Address address = {.v6 = {AF_INET6, port}, .size = sizeof address.v6};
  if (inet_pton(AF_INET6, host, &address.v6.sin6_addr) == 1) return address;
  address = (struct Address){.v4 = {AF_INET, port}, .size = sizeof address.v4};
  EXPECT(inet_pton(AF_INET, host, &address.v4.sin_addr) == 1);
  return address;
}

static struct Address address_of(int fd) {
  struct Address address = {.v6 = {0}, .size = sizeof address.v6};
  EXPECT(getsockname(fd, &address.any, &address.size) == 0);
  return address;
}

static bool same(struct Address a, struct Address b) {
  return a.size == b.size && memcmp(&a.any, &b.any, a.size) == 0;
}

static int bound(int type, const char* host) {
  const struct Address address = parse(host, 0);
  const int fd = socket(address.any.sa_family, type, 0);
  EXPECT(bind(fd, &address.any, address.size) == 0 && (type == SOCK_DGRAM || listen(fd, 8) == 0));
  return fd;
}

static int dial(int type, struct Address to) {
  const int fd = socket(to.any.sa_family, type, 0);
  EXPECT(connect(fd, &to.any, to.size) == 0);
  return fd;
}

struct Ends {
  int client, server;
};

static struct Ends connect_through(int listener) {
  const int client = dial(SOCK_STREAM, address_of(listener));
  return (struct Ends){client, accept(listener, NULL, NULL)};
}

static struct Ends new_connection(const char* host) {
  const int listener = bound(SOCK_STREAM, host);
  const struct Ends ends = connect_through(listener);
  close(listener);
  return ends;
}

static void set(int fd, int level, int name, int value) {
  EXPECT(setsockopt(fd, level, name, &value, sizeof value) == 0);
}

static int get(int fd, int level, int name) {
  int value = 0;
  EXPECT(getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}) == 0);
  return value;
}

/* The server closes first, so each eviction leaves the listener's port in TIME_WAIT. */
static void same_addresses_and_options(void) {
  const int listener = bound(SOCK_STREAM, "127.0.0.1");
  const struct Ends earlier = connect_through(listener), ends = connect_through(listener);
  EXPECT(close(earlier.server) == 0 && close(earlier.client) == 0);
  const struct Address server = address_of(listener), client = address_of(ends.client);
  set(ends.client, IPPROTO_TCP, TCP_NODELAY, 1);
  set(ends.server, IPPROTO_TCP, TCP_KEEPIDLE, 77);
  await_checkpoints();
  EXPECT(same(address_of(listener), server) && same(address_of(ends.server), server));
  EXPECT(same(address_of(ends.client), client));
  EXPECT(get(ends.client, IPPROTO_TCP, TCP_NODELAY) &&
         get(ends.server, IPPROTO_TCP, TCP_KEEPIDLE) == 77);
  EXPECT(!get(listener, SOL_SOCKET, SO_REUSEADDR) && !(fcntl(listener, F_GETFL) & O_NONBLOCK));
  say(ends.client, "old");
  say(dial(SOCK_STREAM, server), "new");
  EXPECT(hears(ends.server, "old") && hears(accept(listener, NULL, NULL), "new"));
}

/* When the FINs of two ends cross, both go into TIME_WAIT. Here the server's waits behind data. */
static void leave_both_ends_in_time_wait(const char* host) {
  const int listener = bound(SOCK_STREAM, host);
  const struct Address address = address_of(listener);
  const int near = socket(address.any.sa_family, SOCK_STREAM, 0);
  struct Address source = address;
  source.v4.sin_port = 0;
  EXPECT(bind(near, &source.any, source.size) == 0);
  EXPECT(connect(near, &address.any, address.size) == 0);
  const int far = accept(listener, NULL, NULL);
  size_t sent = 0, received = 0;
  fill_up(far, &sent, LARGEST_PIECE);
  EXPECT(shutdown(far, SHUT_WR) == 0 && shutdown(near, SHUT_WR) == 0);
  expect_pattern(near, &received, sent);
  EXPECT(hears(near, "") && close(near) == 0 && close(far) == 0);
  await_checkpoints();
  say(dial(SOCK_STREAM, address), "new");
  EXPECT(hears(accept(listener, NULL, NULL), "new"));
}

static void both_ends_in_time_wait(void) { leave_both_ends_in_time_wait("127.0.0.1"); }
static void both_ends_in_time_wait_v6(void) { leave_both_ends_in_time_wait("::1"); }

static void full_both_ways(void) {
  const struct Ends ends = new_connection("127.0.0.1");
  check_full_both_ways(ends.client, ends.server, LARGEST_PIECE);
}

static void full_with_fixed_buffers(void) {
  const int listener = bound(SOCK_STREAM, "127.0.0.1");
  set(listener, SOL_SOCKET, SO_RCVBUF, 8192);
  const struct Ends ends = connect_through(listener);
  set(ends.client, SOL_SOCKET, SO_SNDBUF, 100000);
  check_full_both_ways(ends.client, ends.server, 1000);
  EXPECT(get(ends.server, SOL_SOCKET, SO_RCVBUF) == 16384);
  EXPECT(get(ends.client, SOL_SOCKET, SO_SNDBUF) == 200000);
}

static void closed_with_bytes_to_deliver(void) {
  const struct Ends shut = new_connection("127.0.0.1"), closed = new_connection("127.0.0.1");
  const struct Ends both = new_connection("127.0.0.1");
  size_t sent[2] = {0, 0}, received[2] = {0, 0};
  fill_up(shut.client, &sent[0], LARGEST_PIECE);
  fill_up(closed.client, &sent[1], LARGEST_PIECE);
  EXPECT(shutdown(shut.client, SHUT_WR) == 0 && close(closed.client) == 0);
  say(both.client, "bye");
  EXPECT(shutdown(both.client, SHUT_WR) == 0 && shutdown(both.server, SHUT_WR) == 0);
  await_checkpoints();
  expect_pattern(shut.server, &received[0], sent[0]);
  expect_pattern(closed.server, &received[1], sent[1]);
  EXPECT(hears(shut.server, "") && hears(closed.server, ""));
  say(shut.server, "answer");
  EXPECT(hears(shut.client, "answer"));
  EXPECT(hears(both.server, "bye") && hears(both.server, "") && hears(both.client, ""));
}

static void not_yet_accepted(void) {
  const int quiet = bound(SOCK_STREAM, "127.0.0.1"), busy = bound(SOCK_STREAM, "127.0.0.1");
  set(quiet, IPPROTO_TCP, TCP_NODELAY, 1);
  const int silent = dial(SOCK_STREAM, address_of(quiet));
  const int first = dial(SOCK_STREAM, address_of(busy)),
            second = dial(SOCK_STREAM, address_of(busy));
  say(first, "first");
  say(second, "second");
  EXPECT(shutdown(second, SHUT_WR) == 0);
  await_checkpoints();
  const int greeter = accept(quiet, NULL, NULL);
  EXPECT(get(greeter, IPPROTO_TCP, TCP_NODELAY) == 1);
  say(greeter, "welcome");
  EXPECT(hears(silent, "welcome") && hears(accept(busy, NULL, NULL), "first"));
  const int server = accept(busy, NULL, NULL);
  EXPECT(hears(server, "second") && hears(server, "") && !is_readable(busy));
  say(server, "answer");
  EXPECT(hears(second, "answer"));
}

static void silent_client_of_a_deferring_listener(void) {
  const int listener = bound(SOCK_STREAM, "127.0.0.1");
  const int silent = dial(SOCK_STREAM, address_of(listener));
  say(dial(SOCK_STREAM, address_of(listener)), "second");
  set(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, 31);
  await_checkpoints();
  EXPECT(get(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT) == 31);
  say(accept(listener, NULL, NULL), "welcome");
  EXPECT(is_readable(listener) && hears(accept(listener, NULL, NULL), "second"));
  EXPECT(hears(silent, "welcome"));
}

static void ipv6_and_dual_stack(void) {
  const struct Ends plain = new_connection("::1");
  const int listener = bound(SOCK_STREAM, "::ffff:127.0.0.1");
  const struct Address as_v4 = parse("127.0.0.1", address_of(listener).v6.sin6_port);
  const int client = dial(SOCK_STREAM, as_v4), server = accept(listener, NULL, NULL);
  say(plain.client, "six");
  say(client, "four");
  await_checkpoints();
  EXPECT(hears(plain.server, "six") && hears(server, "four"));
  EXPECT(get(server, SOL_SOCKET, SO_DOMAIN) == AF_INET6 &&
         get(client, SOL_SOCKET, SO_DOMAIN) == AF_INET);
  dial(SOCK_STREAM, as_v4);
}

static void udp_datagrams(void) {
  const int server = bound(SOCK_DGRAM, "127.0.0.1"), client = dial(SOCK_DGRAM, address_of(server));
  const int gone = dial(SOCK_DGRAM, address_of(server)), unbound = socket(AF_INET, SOCK_DGRAM, 0);
  const struct Address senders[] = {address_of(client), address_of(gone)};
  say(client, "one");
  say(gone, "two");
  close(gone);
  await_checkpoints();
  for (int i = 0; i < 2; i++) {
    struct Address from = {.size = sizeof from.v6};
    char text[8];
    EXPECT(recvfrom(server, text, sizeof text, MSG_DONTWAIT, &from.any, &from.size) == 3);
    EXPECT(same(from, senders[i]) && memcmp(text, i == 0 ? "one" : "two", 3) == 0);
  }
  say(client, "three");
  EXPECT(hears(server, "three") && address_of(unbound).v4.sin_port == 0);
}

static void tree_streams_through_tcp(void) {
  const struct Ends ends = new_connection("127.0.0.1");
  check_stream_from_child(ends.server, ends.client);
}

static void thousands_of_connections(void) {
  enum { MOST = 2000 };
  static struct Ends ends[MOST];
  struct rlimit limit;
  EXPECT(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  limit.rlim_cur = limit.rlim_max;
  EXPECT(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  const int count = limit.rlim_max / 5 < MOST ? (int)limit.rlim_max / 5 : MOST;
  const int listener = bound(SOCK_STREAM, "127.0.0.1"), set = epoll_create1(0);
  for (int i = 0; i < count; i++) {
    int pair[2];
    EXPECT(i % 2 == 0 || socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    ends[i] = i % 2 == 0 ? connect_through(listener) : (struct Ends){pair[0], pair[1]};
    struct epoll_event event = {EPOLLIN, {.fd = i}};
    EXPECT(epoll_ctl(set, EPOLL_CTL_ADD, ends[i].server, &event) == 0);
  }
  await_checkpoints();
  for (int i = 0; i < count; i++) {
    struct epoll_event event;
    say(ends[i].client, "you");
    EXPECT(epoll_wait(set, &event, 1, -1) == 1 && event.data.fd == i &&
           hears(ends[i].server, "you"));
  }
}

static void special_outside_peer(void) {
  const int fd = dial(SOCK_STREAM, parse("127.0.0.1", htons(atoi(getenv("PORT")))));
  await_checkpoints();
  char letter;
  EXPECT(read(fd, &letter, 1) == -1 && errno == ECONNRESET);
}

static void special_address_of_the_host(void) {
  const int listener = bound(SOCK_STREAM, getenv("ADDRESS"));
  const struct Ends ends = connect_through(listener);
  say(ends.client, "moved");
  await_checkpoints();
  EXPECT(hears(ends.server, "moved"));
  connect_through(listener);
}

RUN_SCENARIOS(SCENARIO(same_addresses_and_options), SCENARIO(both_ends_in_time_wait),
              SCENARIO(both_ends_in_time_wait_v6), SCENARIO(full_both_ways),
              SCENARIO(full_with_fixed_buffers), SCENARIO(closed_with_bytes_to_deliver),
              SCENARIO(not_yet_accepted), SCENARIO(silent_client_of_a_deferring_listener),
              SCENARIO(ipv6_and_dual_stack), SCENARIO(udp_datagrams),
              SCENARIO(tree_streams_through_tcp), SCENARIO(thousands_of_connections),
              SCENARIO(special_outside_peer), SCENARIO(special_address_of_the_host))
