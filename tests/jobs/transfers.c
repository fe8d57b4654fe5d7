/* Calls that a signal would cut short. Each is in progress, in a thread of its own, during every
 * checkpoint, and must still do all that it was asked to. */
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "scenario.h"

enum { kSize = 1 << 20 };
enum Way { kWrite, kWritev, kRawWrite, kSend, kSendmsg, kWays };

static uint8_t sent[kSize];
static int ends[kWays][2];

static void* send_all(void* argument) {
  const intptr_t way = (intptr_t)argument;
  const int fd = ends[way][1];
  struct iovec pieces[] = {
      {sent, 100}, {sent, 0}, {sent + 100, kSize - 200}, {sent + kSize - 100, 100}};
  const struct msghdr message = {.msg_iov = pieces, .msg_iovlen = 4};
  if (way == kWrite) EXPECT(write(fd, sent, kSize) == kSize);
  if (way == kWritev) EXPECT(writev(fd, pieces, 4) == kSize);
  if (way == kRawWrite) EXPECT(syscall(SYS_write, fd, sent, kSize) == kSize);
  if (way == kSend) EXPECT(send(fd, sent, kSize, 0) == kSize);
  if (way == kSendmsg) EXPECT(sendmsg(fd, &message, 0) == kSize);
  return NULL;
}

static void await_readable(int fd) { EXPECT(poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1) == 1); }

static void blocking_writes_finish(void) {
  static uint8_t received[kSize];
  pthread_t threads[kWays];
  write_pattern(sent, kSize, 1);
  for (intptr_t way = 0; way < kWays; way++) {
    EXPECT((way < kSend ? pipe(ends[way]) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends[way])) == 0);
    EXPECT(pthread_create(&threads[way], NULL, send_all, (void*)way) == 0);
    await_readable(ends[way][0]);
  }
  await_checkpoints();
  for (int way = 0; way < kWays; way++) {
    for (ssize_t done = 0, got = 0; done < kSize; done += got) {
      EXPECT((got = read(ends[way][0], received + done, kSize - done)) > 0);
    }
    EXPECT(has_pattern(received, kSize, 1) && pthread_join(threads[way], NULL) == 0);
  }
}

static int futex_word;

static void* await_input(void* argument) {
  const intptr_t way = (intptr_t)argument;
  const int fd = ends[way][0];
  const struct timespec hour = {3600, 0};
  char text[7] = "";
  if (way == 0) EXPECT(recv(fd, text, 6, MSG_WAITALL) == 6 && strcmp(text, "abcdef") == 0);
  if (way == 1) EXPECT(read(fd, text, 6) == 3);
  if (way == 2) EXPECT(syscall(SYS_poll, &(struct pollfd){fd, POLLIN, 0}, 1, 3600000) == 1);
  if (way == 3)
    EXPECT(syscall(SYS_futex, &futex_word, FUTEX_WAIT, 0, &hour) == 0 || errno == EAGAIN);
  return NULL;
}

static void waits_for_input_go_on(void) {
  const struct timeval hour = {3600, 0};
  pthread_t threads[4];
  for (intptr_t way = 0; way < 4; way++) {
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends[way]) == 0);
    EXPECT(setsockopt(ends[way][0], SOL_SOCKET, SO_RCVTIMEO, &hour, sizeof hour) == 0);
    if (way == 0) EXPECT(write(ends[way][1], "abc", 3) == 3);
    EXPECT(pthread_create(&threads[way], NULL, await_input, (void*)way) == 0);
  }
  await_checkpoints();
  __atomic_store_n(&futex_word, 1, __ATOMIC_SEQ_CST);
  syscall(SYS_futex, &futex_word, FUTEX_WAKE, 1);
  for (int way = 0; way < 4; way++) {
    EXPECT(write(ends[way][1], "def", 3) == 3 && pthread_join(threads[way], NULL) == 0);
  }
}

static void random_bytes_fill_the_buffer(void) {
  const int device = open("/dev/urandom", O_RDONLY);
  for (declare_ready(); !may_proceed();) {
    EXPECT(read(device, sent, kSize) == kSize && getrandom(sent, kSize, 0) == kSize);
  }
}

RUN_SCENARIOS(SCENARIO(blocking_writes_finish), SCENARIO(waits_for_input_go_on),
              SCENARIO(random_bytes_fill_the_buffer))
