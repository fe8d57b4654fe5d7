/* A job that is made up from the seed in its first argument: a few processes and threads, which
 * change their memory, descriptors and settings at random whenever they are told to. With a second
 * argument it has a TCP connection, a terminal and a POSIX queue for certain. */
#pragma once

#include <pthread.h>
#include <sys/prctl.h>

#include "files.h"
#include "memory.h"
#include "queues.h"

enum { MOST_WORKERS = 4, STACK_PATTERN_SIZE = 3000 };

/* A thread or a child of this process. Commands go down one pipe and come back up another. */
struct Worker {
  int down[2];
  int up[2];
  char name[16];
};

static struct Worker workers[MOST_WORKERS];
static unsigned worker_count;
static __thread unsigned steps_in_tls;

/* A byte goes to the one buffer only while its reader has the turn. */
static char await_command(int fd) {
  volatile char* const buffer = (volatile char*)IDLE_BUFFER;
  if (read(fd, (char*)buffer, 1) != 1) _exit(EXIT_LOST_PROCESS);
  return *buffer;
}

static void pass_on(int fd, char command) {
  if (write(fd, &command, 1) != 1) _exit(EXIT_LOST_PROCESS);
}

/* Stacks and thread-local storage hold the runtime's data too, so the job checks them itself. */
static void serve(int from, int to, bool is_first_thread) {
  char pattern[STACK_PATTERN_SIZE];
  write_pattern(pattern, sizeof pattern, 0);
  steps_in_tls = 0;
  for (unsigned steps = 0;;) {
    const char command = await_command(from);
    EXPECT(steps_in_tls == steps && has_pattern(pattern, sizeof pattern, steps));
    if (command == COMMAND_CHANGE) {
      write_pattern(pattern, sizeof pattern, steps_in_tls = ++steps);
      change_memory();
      for (int i = 0; i < 3; i++) change_descriptor();
      change_settings();
      change_queues();
    }
    if (command == COMMAND_DRAIN && from == STDIN_FILENO) drain_queues();
    for (unsigned i = 0; is_first_thread && i < worker_count; i++) {
      char answer = 0;
      pass_on(workers[i].down[1], command);
      if (read(workers[i].up[0], &answer, 1) != 1) _exit(EXIT_LOST_PROCESS);
    }
    pass_on(to, command);
  }
}

static void* run_thread(void* argument) {
  const struct Worker* worker = argument;
  prctl(PR_SET_NAME, worker->name);
  serve(worker->down[0], worker->up[1], false);
  return NULL;
}

static struct Worker* add_worker(const char* parent, char sort) {
  struct Worker* worker = &workers[worker_count++];
  snprintf(worker->name, sizeof worker->name, "%.10s-%c%c", parent, sort, '0' + worker_count);
  EXPECT(pipe(worker->down) == 0 && pipe(worker->up) == 0);
  return worker;
}

/* Returns true in a new child, and makes `self` that child. */
static bool fork_children(struct Worker* self, unsigned depth) {
  prctl(PR_SET_NAME, self->name);
  worker_count = 0;
  for (int i = 0; i < 2; i++) change_descriptor();
  while (depth < 2 && worker_count < 2 && one_in(3 + 2 * depth)) {
    const struct Worker* worker = add_worker(self->name, 'p');
    const unsigned seed = below(1U << 31);
    if (fork() == 0) {
      chance_state = seed;
      if (depth > 0) close(self->up[1]);
      if (one_in(3)) EXPECT((one_in(2) ? setsid() : setpgid(0, 0)) >= 0);
      *self = *worker;
      return true;
    }
    close(worker->up[1]);
  }
  return false;
}

static void run_tree(void) {
  struct Worker self = {{STDIN_FILENO, -1}, {-1, STDOUT_FILENO}, "job"};
  for (unsigned depth = 0; fork_children(&self, depth);) depth++;
  while (worker_count < MOST_WORKERS && one_in(4)) {
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, run_thread, add_worker(self.name, 't')) == 0);
  }
  serve(self.down[0], self.up[1], true);
}

int main(int argc, char** argv) {
  if (argc < 2) return 0;
  chance_state = strtoull(argv[1], NULL, 10);
  const int access = PROT_READ | PROT_WRITE, flags = MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
  EXPECT(mmap((void*)IDLE_BUFFER, PAGE, access, flags | MAP_PRIVATE, -1, 0) != MAP_FAILED);
  EXPECT(mmap(queues, PAGE, access, flags | MAP_SHARED, -1, 0) != MAP_FAILED);
  sigset_t blocked;
  sigemptyset(&blocked);
  for (int i = 5; i < 10; i++) sigaddset(&blocked, SIGRTMIN + i);
  sigprocmask(SIG_BLOCK, &blocked, NULL);
  if (argc > 2) {
    add_queue(TCP);
    add_queue(PTY);
    add_queue(POSIX_QUEUE);
  }
  for (unsigned wanted = below(MOST_QUEUES); queue_count < wanted;) add_queue(below(KINDS));
  run_tree();
  return 0;
}
