/* For scenarios about two ends of something. */
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include "scenario.h"

static inline bool is_readable(int fd) { return poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) == 1; }

static inline bool becomes_readable(int fd) {
  return poll(&(struct pollfd){fd, POLLIN, 0}, 1, 30000) == 1;
}

static inline void expect_success(pid_t child) {
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

static inline void say(int fd, const char* text) {
  EXPECT(write(fd, text, strlen(text)) == (ssize_t)strlen(text));
}

/* One read gives exactly `text`. */
static inline bool hears(int fd, const char* text) {
  char got[256];
  return becomes_readable(fd) && read(fd, got, sizeof got) == (ssize_t)strlen(text) &&
         memcmp(got, text, strlen(text)) == 0;
}

enum { LARGEST_PIECE = 65536 };

/* Writes the next bytes of an endless pattern, and counts them in `sent`. */
static inline bool send_pattern(int fd, size_t* sent, size_t piece) {
  uint8_t bytes[LARGEST_PIECE];
  for (size_t i = 0; i < piece; i++) bytes[i] = pattern_byte(*sent + i, 0);
  const ssize_t put = write(fd, bytes, piece);
  *sent += put > 0 ? put : 0;
  return put > 0;
}

/* Writes until nothing more fits, and leaves `fd` non-blocking. */
static inline void fill_up(int fd, size_t* sent, size_t piece) {
  fcntl(fd, F_SETFL, O_NONBLOCK);
  for (int round = 0; round < 3; round++, usleep(10000)) {
    while (send_pattern(fd, sent, piece)) continue;
  }
}

static inline void expect_pattern(int fd, size_t* received, size_t up_to) {
  uint8_t bytes[LARGEST_PIECE];
  while (*received < up_to) {
    const size_t left = up_to - *received;
    EXPECT(becomes_readable(fd));
    const ssize_t got = read(fd, bytes, left < sizeof bytes ? left : sizeof bytes);
    EXPECT(got > 0);
    for (ssize_t i = 0; i < got; i++) EXPECT(bytes[i] == pattern_byte((*received)++, 0));
  }
}

/* Both directions are full, and are topped up between checkpoints. */
static inline void check_full_both_ways(int a, int b, size_t piece) {
  const int ends[] = {a, b};
  size_t sent[2] = {0, 0};
  for (bool first = true; !may_proceed(); first = false) {
    for (int i = 0; i < 2; i++) fill_up(ends[i], &sent[i], piece);
    if (first) declare_ready();
  }
  for (int i = 0; i < 2; i++) {
    size_t received = 0;
    expect_pattern(ends[1 - i], &received, sent[i]);
    EXPECT(received > 0 && !is_readable(ends[1 - i]));
    say(ends[i], "more");
    EXPECT(hears(ends[1 - i], "more"));
  }
}

/* A child writes as fast as it can to a slow reader. */
static inline void check_stream_from_child(int from, int to) {
  const pid_t child = fork();
  if (child == 0) {
    close(from);
    for (size_t sent = 0;;) EXPECT(send_pattern(to, &sent, 1 + sent % 9973));
  }
  close(to);
  size_t received = 0;
  usleep(50000);
  declare_ready();
  for (; !may_proceed(); usleep(2000)) expect_pattern(from, &received, received + 1000);
  expect_pattern(from, &received, received + (12 << 20));
  EXPECT(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}
