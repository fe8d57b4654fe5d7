/* Unix sockets, and netlink. */
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "peers.h"

struct Name {
  struct sockaddr_un address;
  socklen_t size;
};

/* "@" starts an abstract name, which is made unique to the job. */
static struct Name name_of(const char* text) {
  struct Name name = {{AF_UNIX, ""}, offsetof(struct sockaddr_un, sun_path)};
  char* path = name.address.sun_path;
  if (text[0] == '@') {
    name.size += 1 + snprintf(path + 1, 100, "%.70s%s", scenario_home, text);
  } else {
    name.size += 1 + snprintf(path, 100, "%s", text);
  }
  return name;
}

static bool is_name(const struct Name* found, const char* text) {
  const struct Name name = name_of(text);
  return found->size == name.size && memcmp(&found->address, &name.address, name.size) == 0;
}

static int bound(int type, const char* text) {
  const struct Name name = name_of(text);
  const int fd = socket(AF_UNIX, type, 0);
  EXPECT(bind(fd, (const struct sockaddr*)&name.address, name.size) == 0);
  EXPECT(type == SOCK_DGRAM || listen(fd, 5) == 0);
  return fd;
}

static int dial(int fd, const char* text) {
  const struct Name name = name_of(text);
  EXPECT(connect(fd, (const struct sockaddr*)&name.address, name.size) == 0);
  return fd;
}

static int client_of(int type, const char* text) { return dial(socket(AF_UNIX, type, 0), text); }

static int option(int fd, int name) {
  int value = 0;
  EXPECT(getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value}) == 0);
  return value;
}

static void full_pair(void) {
  int ends[2];
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  EXPECT(setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){20000}, sizeof(int)) == 0);
  EXPECT(setsockopt(ends[1], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) == 0);
  check_full_both_ways(ends[0], ends[1], 30000);
  EXPECT(option(ends[0], SO_SNDBUF) == 40000 && option(ends[1], SO_PASSCRED) == 1);
  EXPECT(option(ends[0], SO_PEEK_OFF) == -1);
}

static void packets_keep_their_edges(void) {
  const size_t sizes[] = {3, 0, 0, 50000, 4096, 1, 0};
  static char bytes[65536];
  int ends[2][2];
  for (int t = 0; t < 2; t++) {
    EXPECT(socketpair(AF_UNIX, (t ? SOCK_DGRAM : SOCK_SEQPACKET) | SOCK_NONBLOCK, 0, ends[t]) == 0);
    for (unsigned i = 0; i < 21; i++) {
      write_pattern(bytes, sizes[i % 7], i);
      EXPECT(send(ends[t][0], bytes, sizes[i % 7], 0) == (ssize_t)sizes[i % 7]);
    }
  }
  await_checkpoints();
  for (int t = 0; t < 2; t++) {
    for (unsigned i = 0; i < 21; i++) {
      EXPECT(recv(ends[t][1], bytes, sizeof bytes, 0) == (ssize_t)sizes[i % 7]);
      EXPECT(has_pattern(bytes, sizes[i % 7], i));
    }
    EXPECT(!is_readable(ends[t][1]));
  }
}

static void closed_and_shut_down(void) {
  int shut[2], closed[2], packets[2];
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, shut) == 0);
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, closed) == 0);
  EXPECT(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, packets) == 0);
  say(shut[0], "request");
  say(closed[0], "bye");
  say(packets[0], "one");
  say(packets[0], "two");
  EXPECT(shutdown(shut[0], SHUT_WR) == 0 && close(closed[0]) == 0 && close(packets[0]) == 0);
  await_checkpoints();
  EXPECT(hears(shut[1], "request") && hears(shut[1], "") &&
         send(shut[0], "x", 1, MSG_NOSIGNAL) < 0);
  say(shut[1], "answer");
  EXPECT(hears(shut[0], "answer") && hears(closed[1], "bye") && hears(closed[1], ""));
  EXPECT(hears(packets[1], "one") && hears(packets[1], "two") && hears(packets[1], ""));
}

static void listeners_and_their_connections(void) {
  const char* names[] = {"server", "@server"};
  int listener[2], client[2], server[2];
  for (int i = 0; i < 2; i++) {
    listener[i] = bound(SOCK_STREAM, names[i]);
    client[i] = client_of(SOCK_STREAM, names[i]);
    server[i] = accept(listener[i], NULL, NULL);
    say(client[i], "early");
  }
  EXPECT(chmod("server", 0660) == 0 && mkdir("elsewhere", 0700) == 0 && chdir("elsewhere") == 0);
  await_checkpoints();
  struct stat status;
  EXPECT(chdir("..") == 0 && stat("server", &status) == 0 && (status.st_mode & 0777) == 0660);
  for (int i = 0; i < 2; i++) {
    struct Name found = {.size = sizeof found.address};
    EXPECT(getpeername(client[i], (struct sockaddr*)&found.address, &found.size) == 0);
    EXPECT(is_name(&found, names[i]) && hears(server[i], "early") && !is_readable(listener[i]));
    say(client_of(SOCK_STREAM, names[i]), "late");
    EXPECT(hears(accept(listener[i], NULL, NULL), "late"));
  }
}

static void clients_wait_in_order(void) {
  const int listener = bound(SOCK_SEQPACKET, "server");
  const int second = socket(AF_UNIX, SOCK_SEQPACKET, 0),
            first = client_of(SOCK_SEQPACKET, "server");
  dial(second, "server");
  EXPECT(unlink("server") == 0);
  await_checkpoints();
  say(second, "second");
  say(first, "first");
  EXPECT(hears(accept(listener, NULL, NULL), "first"));
  EXPECT(hears(accept(listener, NULL, NULL), "second") && access("server", F_OK) == -1);
}

static void datagrams_keep_their_senders(void) {
  const char* senders[] = {"near", "@far"};
  const int server = bound(SOCK_DGRAM, "server"), unnamed = client_of(SOCK_DGRAM, "server");
  int clients[2];
  for (int i = 0; i < 2; i++) say(clients[i] = dial(bound(SOCK_DGRAM, senders[i]), "server"), "hi");
  say(unnamed, "anonymous");
  await_checkpoints();
  for (int i = 0; i < 2; i++) {
    struct Name from = {.size = sizeof from.address};
    char text[8];
    EXPECT(recvfrom(server, text, 8, MSG_DONTWAIT, (struct sockaddr*)&from.address, &from.size) ==
           2);
    EXPECT(is_name(&from, senders[i]));
    EXPECT(sendto(server, "ok", 2, 0, (struct sockaddr*)&from.address, from.size) == 2);
    EXPECT(hears(clients[i], "ok"));
  }
  say(unnamed, "again");
  EXPECT(hears(server, "anonymous") && hears(server, "again"));
}

static void tree_streams_through_a_pair(void) {
  int ends[2];
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  check_stream_from_child(ends[0], ends[1]);
}

static void idle_netlink(void) {
  const int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
  EXPECT(bind(fd, (struct sockaddr*)&(struct sockaddr_nl){AF_NETLINK},
              sizeof(struct sockaddr_nl)) == 0);
  await_checkpoints();
  struct {
    struct nlmsghdr header;
    struct ifinfomsg body;
  } request = {{sizeof request, RTM_GETLINK, NLM_F_REQUEST | NLM_F_DUMP}};
  EXPECT(write(fd, &request, sizeof request) == sizeof request && becomes_readable(fd));
  EXPECT(read(fd, &request, sizeof request) > 0 && request.header.nlmsg_type == RTM_NEWLINK);
}

static void special_outside_peer(void) {
  const int fd = client_of(SOCK_STREAM, "outside");
  await_checkpoints();
  char letter;
  EXPECT(read(fd, &letter, 1) == -1 && errno == ECONNRESET);
}

RUN_SCENARIOS(SCENARIO(full_pair), SCENARIO(packets_keep_their_edges),
              SCENARIO(closed_and_shut_down), SCENARIO(listeners_and_their_connections),
              SCENARIO(clients_wait_in_order), SCENARIO(datagrams_keep_their_senders),
              SCENARIO(tree_streams_through_a_pair), SCENARIO(idle_netlink),
              SCENARIO(special_outside_peer))
