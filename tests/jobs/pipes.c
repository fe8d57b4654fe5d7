/* Pipes and FIFOs. */
#include <poll.h>
#include <signal.h>

#include "tests/jobs/file_helpers.h"

enum { kReader, kWriter };
static int ends[2];

static void full_and_enlarged(void) {
  enum { kCapacity = 1 << 20 };
  static char bytes[kCapacity];
  EXPECT(pipe2(ends, O_NONBLOCK) == 0 && fcntl(ends[kWriter], F_SETPIPE_SZ, kCapacity) > 0);
  write_pattern(bytes, kCapacity, 1);
  EXPECT(write(ends[kWriter], bytes, kCapacity) == kCapacity);
  memset(bytes, 0, kCapacity);
  await_checkpoints();
  EXPECT(fcntl(ends[kReader], F_GETPIPE_SZ) == kCapacity && !writes(ends[kWriter], "x"));
  EXPECT(read(ends[kReader], bytes, kCapacity) == kCapacity && has_pattern(bytes, kCapacity, 1));
  EXPECT(read(ends[kReader], bytes, 1) == -1 && errno == EAGAIN);
}

static void closed_ends(void) {
  int unread[2];
  EXPECT(pipe(ends) == 0 && pipe(unread) == 0 && writes(ends[kWriter], "last words"));
  EXPECT(close(ends[kWriter]) == 0 && close(unread[kReader]) == 0);
  signal(SIGPIPE, SIG_IGN);
  await_checkpoints();
  EXPECT((fcntl(ends[kReader], F_GETFL) & O_NONBLOCK) == 0);
  EXPECT(reads(ends[kReader], "last words") && is_at_end(ends[kReader]));
  EXPECT(!writes(unread[kWriter], "x") && errno == EPIPE);
}

static void packets(void) {
  char buffer[64];
  EXPECT(pipe2(ends, O_DIRECT) == 0);
  EXPECT(writes(ends[kWriter], "one") && writes(ends[kWriter], "three"));
  await_checkpoints();
  EXPECT(writes(ends[kWriter], "no") && writes(ends[kWriter], "more"));
  const int sizes[] = {3, 5, 2, 4};
  for (int i = 0; i < 4; i++) EXPECT(read(ends[kReader], buffer, sizeof buffer) == sizes[i]);
}

static void end_opened_twice(void) {
  char path[64];
  EXPECT(pipe(ends) == 0);
  snprintf(path, sizeof path, "/proc/self/fd/%d", ends[kWriter]);
  const int second = open(path, O_WRONLY | O_NONBLOCK);
  await_checkpoints();
  EXPECT((fcntl(second, F_GETFL) & O_NONBLOCK) != 0);
  EXPECT((fcntl(ends[kWriter], F_GETFL) & O_NONBLOCK) == 0 && close(ends[kWriter]) == 0);
  EXPECT(writes(second, "x") && close(second) == 0);
  EXPECT(reads(ends[kReader], "x") && is_at_end(ends[kReader]));
}

static void fifos(void) {
  const char* names[] = {"both", "deleted", "unused", "unread"};
  for (int i = 0; i < 4; i++) EXPECT(mkfifo(names[i], 0600) == 0);
  const int both = open("both", O_RDWR);
  const int deleted = open("deleted", O_RDWR);
  struct pollfd unused = {open("unused", O_RDONLY | O_NONBLOCK), POLLIN, 0};
  const int passing_reader = open("unread", O_RDONLY | O_NONBLOCK);
  const int unread = open("unread", O_WRONLY);
  EXPECT(writes(both, "one ") && writes(deleted, "two") && writes(unread, "three"));
  EXPECT(unlink("deleted") == 0 && close(passing_reader) == 0);
  await_checkpoints();
  EXPECT(writes(open("both", O_WRONLY), "more") && reads(both, "one more"));
  EXPECT(reads(deleted, "two") && !has_mark("deleted"));
  EXPECT(poll(&unused, 1, 0) == 0 && reads(open("unread", O_RDONLY), "three"));
}

static void signal_when_ready(void) {
  sigset_t set;
  siginfo_t info;
  sigemptyset(&set);
  sigaddset(&set, SIGRTMIN + 3);
  EXPECT(sigprocmask(SIG_BLOCK, &set, NULL) == 0 && pipe(ends) == 0);
  EXPECT(fcntl(ends[kReader], F_SETOWN, getpid()) == 0);
  EXPECT(fcntl(ends[kReader], F_SETSIG, SIGRTMIN + 3) == 0);
  EXPECT(fcntl(ends[kReader], F_SETFL, O_ASYNC) == 0);
  await_checkpoints();
  EXPECT(fcntl(ends[kReader], F_GETOWN) == getpid() && writes(ends[kWriter], "x"));
  EXPECT(sigtimedwait(&set, &info, &(struct timespec){0, 0}) == SIGRTMIN + 3);
  EXPECT(info.si_fd == ends[kReader]);
}

static void count_into_pipe(void) {
  close(ends[kReader]);
  for (uint64_t next = 0; !may_proceed(); next++) {
    uint64_t record[99] = {next};
    EXPECT(write(ends[kWriter], record, sizeof record) == sizeof record);
  }
}

static void tree_streams_through_a_full_pipe(void) {
  EXPECT(pipe(ends) == 0);
  const pid_t child = start_child(count_into_pipe);
  close(ends[kWriter]);
  FILE* input = fdopen(ends[kReader], "r");
  uint64_t record[99];
  for (uint64_t expected = 0; fread(record, sizeof record, 1, input) == 1; expected++) {
    EXPECT(record[0] == expected);
    if (expected == 10) declare_ready();
    usleep(200);
  }
  EXPECT(may_proceed());
  expect_success(child);
}

RUN_SCENARIOS(SCENARIO(full_and_enlarged), SCENARIO(closed_ends), SCENARIO(packets),
              SCENARIO(end_opened_twice), SCENARIO(fifos), SCENARIO(signal_when_ready),
              SCENARIO(tree_streams_through_a_full_pipe))
