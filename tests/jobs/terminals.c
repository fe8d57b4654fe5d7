/* Pseudo-terminals. */
#include <sys/ioctl.h>
#include <termios.h>

#include "peers.h"

struct Pty {
  int master, slave;
};

static int open_slave(int master) {
  EXPECT(unlockpt(master) == 0);
  return open(ptsname(master), O_RDWR | O_NOCTTY);
}

static struct Pty new_pty(bool raw) {
  struct Pty pty = {posix_openpt(O_RDWR | O_NOCTTY), -1};
  struct termios modes;
  pty.slave = open_slave(pty.master);
  EXPECT(tcgetattr(pty.slave, &modes) == 0);
  if (raw) cfmakeraw(&modes);
  modes.c_cc[VINTR] = 'Q';
  EXPECT(tcsetattr(pty.slave, TCSANOW, &modes) == 0);
  return pty;
}

static void await_unread(int fd, int count) {
  for (int unread = 0; unread < count; usleep(1000)) EXPECT(ioctl(fd, FIONREAD, &unread) == 0);
}

static void typed_lines_and_their_echo(void) {
  const struct Pty pty = new_pty(false);
  struct winsize window = {31, 97};
  struct termios before = {0}, after = {0};
  EXPECT(ioctl(pty.master, TIOCSWINSZ, &window) == 0 && tcgetattr(pty.slave, &before) == 0);
  say(pty.slave, "out\n");
  say(pty.master, "one\rtwo\004\004half");
  const char* output = "out\r\none\r\ntwohalf";
  await_unread(pty.master, (int)strlen(output));
  await_checkpoints();
  EXPECT(tcgetattr(pty.slave, &after) == 0 && memcmp(before.c_cc, after.c_cc, NCCS) == 0);
  EXPECT(before.c_iflag == after.c_iflag && before.c_oflag == after.c_oflag);
  EXPECT(before.c_cflag == after.c_cflag && before.c_lflag == after.c_lflag);
  EXPECT(ioctl(pty.slave, TIOCGWINSZ, &window) == 0 && window.ws_row == 31 && window.ws_col == 97);
  EXPECT(hears(pty.master, output));
  EXPECT(hears(pty.slave, "one\n") && hears(pty.slave, "two") && hears(pty.slave, ""));
  EXPECT(!is_readable(pty.slave));
  say(pty.master, "\177t\n");
  EXPECT(hears(pty.slave, "halt\n"));
}

static void full_of_small_writes(void) {
  const struct Pty pty = new_pty(true);
  check_full_both_ways(pty.master, pty.slave, 100);
}

static void full_of_large_writes(void) {
  const struct Pty pty = new_pty(true);
  check_full_both_ways(pty.master, pty.slave, 1792);
}

static void one_end_only(void) {
  const int unopened = posix_openpt(O_RDWR | O_NOCTTY);
  const struct Pty no_slave = new_pty(true), no_master = new_pty(true);
  say(no_slave.slave, "last words");
  EXPECT(close(no_slave.slave) == 0 && close(no_master.master) == 0);
  await_checkpoints();
  char letter;
  EXPECT(hears(no_slave.master, "last words") && read(no_slave.master, &letter, 1) == -1);
  EXPECT(hears(no_master.slave, ""));
  EXPECT(!is_readable(unopened));
  say(open_slave(unopened), "hello");
  EXPECT(hears(unopened, "hello"));
}

static bool is_writable(int fd) { return poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 0) == 1; }

static void suspended_output(void) {
  const struct Pty by_call = new_pty(true), by_key = new_pty(false);
  say(by_call.slave, "before");
  say(by_key.slave, "before");
  say(by_key.master, "\023");
  EXPECT(tcflow(by_call.slave, TCOOFF) == 0);
  while (is_writable(by_key.slave)) usleep(1000);
  await_checkpoints();
  EXPECT(hears(by_call.master, "before") && hears(by_key.master, "before"));
  EXPECT(!is_writable(by_call.slave) && !is_writable(by_key.slave));
  EXPECT(tcflow(by_call.slave, TCOON) == 0 && is_writable(by_call.slave));
  say(by_key.master, "\021");
  say(by_key.slave, "after");
  EXPECT(hears(by_key.master, "after"));
}

static void tree_streams_through_a_pty(void) {
  const struct Pty pty = new_pty(true);
  check_stream_from_child(pty.master, pty.slave);
}

/* As a shell does, the session's leader runs a child in the foreground. */
static void lead_session(int slave) {
  EXPECT(setsid() > 0 && ioctl(slave, TIOCSCTTY, 0) == 0);
  const pid_t child = fork();
  if (child == 0) {
    const int alias = open("/dev/tty", O_RDWR);
    while (tcgetpgrp(alias) != getpid()) usleep(1000);
    await_checkpoints();
    EXPECT(tcgetpgrp(open("/dev/tty", O_RDWR)) == getpid());
    say(alias, "here");
    for (;;) pause();
  }
  int status = 0;
  EXPECT(setpgid(child, child) == 0 && tcsetpgrp(slave, child) == 0);
  EXPECT(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGINT);
  _exit(0);
}

static void tree_has_a_controlling_terminal(void) {
  const struct Pty pty = new_pty(false);
  const pid_t leader = fork();
  if (leader == 0) lead_session(pty.slave);
  while (!may_proceed()) usleep(1000);
  EXPECT(hears(pty.master, "here"));
  say(pty.master, "Q");
  expect_success(leader);
}

RUN_SCENARIOS(SCENARIO(typed_lines_and_their_echo), SCENARIO(full_of_small_writes),
              SCENARIO(full_of_large_writes), SCENARIO(one_end_only), SCENARIO(suspended_output),
              SCENARIO(tree_streams_through_a_pty), SCENARIO(tree_has_a_controlling_terminal))
