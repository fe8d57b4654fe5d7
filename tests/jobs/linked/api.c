/* The API, one scenario at a time. A scenario that exits with 85 is restarted by its test. */
#include <ckpt.h>
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "../scenario.h"

static bool exists(const char* path) { return access(path, F_OK) == 0; }

static void saves_and_goes_on(void) {
  EXPECT(ckpt_restart_count() == 0 && ckpt_last_error()[0] == '\0');
  errno = EDOM;
  EXPECT(ckpt() == CKPT_SAVED && errno == EDOM && exists("api.ckpt"));
  EXPECT(ckpt_and_exit() == CKPT_RESUMED && ckpt_restart_count() == 1);
}

static char trace[64];

static void note(const char* text) { strncat(trace, text, sizeof trace - strlen(trace) - 1); }
static void before(void* name) { note(name); }

static void after(int outcome, void* name) {
  note(name);
  note(outcome == CKPT_SAVED ? "s" : outcome == CKPT_RESUMED ? "r" : "f");
}

static void call_from_hook(void* unused) { EXPECT(unused == NULL && ckpt() == CKPT_FAILED); }

static void hooks_nest(void) {
  EXPECT(ckpt_add_hooks(before, after, "A") == 0 && ckpt_add_hooks(before, after, "B") == 0);
  EXPECT(ckpt_add_hooks(call_from_hook, NULL, NULL) == 0 && ckpt() == CKPT_SAVED);
  EXPECT(ckpt_set_image("missing/image") == 0 && ckpt() == CKPT_FAILED);
  EXPECT(strstr(ckpt_last_error(), "missing/image") != NULL);
  EXPECT(ckpt_set_image("api.ckpt") == 0 && ckpt_and_exit() == CKPT_RESUMED);
  EXPECT(strcmp(trace, "ABBsAsABBfAfABBrAr") == 0);
}

static void* idle(void* unused) {
  for (;;) pause();
  return unused;
}

static void start_thread_and_use_stack(int outcome, void* unused) {
  char deep[200000];
  write_pattern(deep, sizeof deep, outcome);
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, idle, unused) == 0);
}

static void hooks_have_room_and_may_start_threads(void) {
  static struct {
    char neighbour[300000];
    char alternate[16384];
  } memory;
  write_pattern(memory.neighbour, sizeof memory.neighbour, 9);
  stack_t alternate = {.ss_sp = memory.alternate, .ss_size = sizeof memory.alternate};
  EXPECT(sigaltstack(&alternate, NULL) == 0 &&
         ckpt_add_hooks(NULL, start_thread_and_use_stack, NULL) == 0);
  EXPECT(ckpt() == CKPT_SAVED && ckpt_and_exit() == CKPT_RESUMED);
  EXPECT(has_pattern(memory.neighbour, sizeof memory.neighbour, 9));
  EXPECT(sigaltstack(NULL, &alternate) == 0 && alternate.ss_sp == memory.alternate);
}

static bool is_zero(const char* bytes, size_t size) {
  return bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static void scratch_is_left_out(void) {
  const size_t size = 32 << 20;
  char* block = malloc(size);
  write_pattern(block, size, 1);
  EXPECT(ckpt_exclude(block + 5, size - 10) == 0 && ckpt_include(block + 10000, 100) == 0);
  EXPECT(ckpt_exclude(NULL, 4096) == CKPT_FAILED && ckpt_exclude(block, SIZE_MAX) == CKPT_FAILED);
  EXPECT(ckpt() == CKPT_SAVED && has_pattern(block, size, 1));
  struct stat image;
  EXPECT(stat("api.ckpt", &image) == 0 && (size_t)image.st_size < size / 4);
  EXPECT(ckpt_and_exit() == CKPT_RESUMED);
  EXPECT(has_pattern(block, 5, 1) && is_zero(block + 5, 9995) &&
         is_zero(block + 10100, size - 10105));
  for (size_t i = 10000; i < 10100; i++) EXPECT((uint8_t)block[i] == pattern_byte(i, 1));
  EXPECT((uint8_t)block[size - 5] == pattern_byte(size - 5, 1));
}

static void full_descriptor_table(void) {
  EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32}) == 0);
  while (open("/dev/null", O_RDONLY) >= 0) {
  }
  EXPECT(ckpt() == CKPT_SAVED && ckpt_and_exit() == CKPT_RESUMED);
  for (int fd = 0; fd < 32; fd++) EXPECT(fcntl(fd, F_GETFD) == 0);
}

static void no_memory_to_spare(void) {
  const size_t page = 4096;
  char* many = mmap(NULL, 2000 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (size_t i = 0; i < 2000; i += 2) EXPECT(mprotect(many + i * page, page, PROT_NONE) == 0);
  struct rlimit limit;
  getrlimit(RLIMIT_AS, &limit);
  unsigned long pages = 0;
  FILE* statm = fopen("/proc/self/statm", "r");
  EXPECT(fscanf(statm, "%lu", &pages) == 1 && fclose(statm) == 0);
  /* Whichever allocation it is that fails, the job must live, until there is room enough. */
  int outcome = CKPT_FAILED;
  for (rlim_t spare = 0; outcome == CKPT_FAILED; spare += 200 << 10) {
    EXPECT(spare < 64 << 20 && (spare == 0 || strstr(ckpt_last_error(), "memory") != NULL));
    EXPECT(setrlimit(RLIMIT_AS, &(struct rlimit){pages * page + spare, limit.rlim_max}) == 0);
    outcome = ckpt_and_exit();
    EXPECT(spare != 0 || outcome == CKPT_FAILED);
  }
}

static void* call_a_few_times(void* unused) {
  for (int i = 0; i < 3; i++) EXPECT(ckpt() == CKPT_SAVED);
  return unused;
}

static void threads_call_at_once(void) {
  pthread_t threads[4];
  for (int i = 0; i < 4; i++)
    EXPECT(pthread_create(&threads[i], NULL, call_a_few_times, NULL) == 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  EXPECT(ckpt_and_exit() == CKPT_RESUMED);
}

static void* stay_mostly_disabled(void* unused) {
  while (ckpt_restart_count() == 0) {
    ckpt_disable();
    usleep(10000);
    ckpt_enable();
  }
  return unused;
}

static void disable_in_hook(void* unused) {
  (void)unused;
  ckpt_disable();
}

static void enable_in_hook(int outcome, void* unused) {
  (void)outcome, (void)unused;
  ckpt_enable();
}

static void overlapping_disables_do_not_starve(void) {
  pthread_t threads[4];
  EXPECT(ckpt_add_hooks(disable_in_hook, enable_in_hook, NULL) == 0);
  for (int i = 0; i < 4; i++) {
    EXPECT(pthread_create(&threads[i], NULL, stay_mostly_disabled, NULL) == 0);
    usleep(2500);
  }
  EXPECT(ckpt_and_exit() == CKPT_RESUMED);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

/* A child must not give back what was the runtime's a moment ago and is the job's now. */
static void* map_and_fork(void* stop) {
  while (!*(volatile bool*)stop) {
    const size_t size = 200 << 20;
    char* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memory[size - 1] = 7;
    const pid_t child = fork();
    if (child == 0) _exit(memory[size - 1]);
    int status = 0;
    EXPECT(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7);
    munmap(memory, size);
  }
  return NULL;
}

static void thread_forks_around_checkpoints(void) {
  static bool stop;
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, map_and_fork, &stop) == 0);
  for (int i = 0; i < 60; i++) EXPECT(ckpt() == CKPT_SAVED);
  *(volatile bool*)&stop = true;
  EXPECT(pthread_join(thread, NULL) == 0 && ckpt_and_exit() == CKPT_RESUMED);
}

static void child_calls_for_the_tree(void) {
  const pid_t child = fork();
  if (child == 0) _exit(ckpt() == CKPT_SAVED && ckpt_and_exit() == CKPT_RESUMED ? 7 : 1);
  int status = 0;
  EXPECT(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7 &&
         ckpt_restart_count() == 1);
}

/* The test sends TERM once the job is ready. */
static void disabled_until_told(void) {
  ckpt_disable();
  ckpt_disable();
  EXPECT(ckpt() == CKPT_FAILED);
  await_checkpoints();
  ckpt_enable();
  usleep(20000);
  EXPECT(!exists("api.ckpt"));
  ckpt_enable();
  EXPECT(ckpt_restart_count() == 1);
}

static void child_disabled_until_told(void) {
  const pid_t child = fork();
  if (child == 0) {
    ckpt_disable();
    await_checkpoints();
    EXPECT(!exists("api.ckpt"));
    ckpt_enable();
    while (ckpt_restart_count() == 0) usleep(1000);
    _exit(7);
  }
  int status = 0;
  EXPECT(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
}

static void record_save(int outcome, void* unused) {
  (void)unused;
  const int file = open("saves", O_WRONLY | O_CREAT | O_APPEND, 0600);
  EXPECT(write(file, outcome == CKPT_SAVED ? "s" : outcome == CKPT_RESUMED ? "r" : "f", 1) == 1);
  close(file);
}

static void abort_on_signal(int signal) { EXPECT(signal == 0); }

static void waits_for_signals(void) {
  signal(SIGTERM, abort_on_signal);
  signal(SIGUSR2, abort_on_signal);
  ckpt_add_hooks(NULL, record_save, NULL);
  await_checkpoints();
}

static void tree_waits_for_signals(void) {
  for (int i = 0; i < 5; i++) {
    if (fork() != 0) continue;
    while (!may_proceed()) usleep(2000);
    _exit(0);
  }
  waits_for_signals();
  for (int i = 0, status = 0; i < 5; i++) EXPECT(wait(&status) > 0 && status == 0);
}

/* Reads without malloc, which would change what is measured. */
static size_t read_whole(const char* path, char* text, size_t size) {
  const int file = open(path, O_RDONLY);
  size_t used = 0;
  for (ssize_t got = 0; (got = read(file, text + used, size - 1 - used)) > 0;) used += got;
  close(file);
  text[used] = '\0';
  return used;
}

struct Footprint {
  char maps[16384];
  long anonymous_kib;
  uint64_t open_descriptors;
};

static void measure(struct Footprint* footprint) {
  static char rollup[4096];
  read_whole("/proc/self/maps", footprint->maps, sizeof footprint->maps);
  /* Each checkpoint maps a new log of the journal at the old one's address. Its name is a random
   * number of varying length, so only the addresses are compared. */
  char* line = strstr(footprint->maps, ".journal/");
  if (line != NULL) {
    while (line > footprint->maps && line[-1] != '\n') line--;
    const char* const rest = strchr(line, '\n');
    memmove(strchr(line, ' '), rest, strlen(rest) + 1);
  }
  read_whole("/proc/self/smaps_rollup", rollup, sizeof rollup);
  footprint->anonymous_kib = strtol(strstr(rollup, "\nAnonymous:") + 11, NULL, 10);
  footprint->open_descriptors = 0;
  for (int fd = 0; fd < 64; fd++)
    footprint->open_descriptors |= (uint64_t)(fcntl(fd, F_GETFD) >= 0) << fd;
}

static volatile sig_atomic_t saves;

static void count_save(int outcome, void* unused) {
  EXPECT(outcome == CKPT_SAVED && unused == NULL);
  saves++;
}

static void periodic_saves_leave_no_trace(void) {
  static struct Footprint first;
  static struct Footprint last;
  measure(&first);
  measure(&last);
  const long wanted = strtol(getenv("SAVES"), NULL, 10);
  ckpt_add_hooks(NULL, count_save, NULL);
  while (saves < 1) usleep(200);
  ckpt_disable();
  measure(&first);
  ckpt_enable();
  while (saves < wanted) usleep(200);
  ckpt_disable();
  measure(&last);
  EXPECT(strcmp(first.maps, last.maps) == 0);
  EXPECT(first.open_descriptors == last.open_descriptors);
  /* A few pages of the stack and of the runtime's tables are first touched by a later save. */
  EXPECT(last.anonymous_kib <= first.anonymous_kib + 16);
}

static atomic_int pauses;

static void count_pause(void* unused) {
  (void)unused;
  pauses++;
}

/* The first call's checkpoint has already stopped the job, so it cannot serve this call. */
static void* call_after_the_first_pause(void* unused) {
  while (pauses == 0) usleep(100);
  EXPECT(ckpt() == CKPT_SAVED && pauses >= 2);
  return unused;
}

static void child_threads_get_their_own_answers(void) {
  if (fork() == 0) {
    enum { kSlowToWrite = 32 << 20 };
    char* const memory = malloc(kSlowToWrite);
    for (size_t i = 0; i < kSlowToWrite; i++) memory[i] = (char)(i * i >> 9);
    pthread_t thread;
    ckpt_add_hooks(count_pause, NULL, memory);
    EXPECT(pthread_create(&thread, NULL, call_after_the_first_pause, NULL) == 0);
    EXPECT(ckpt() == CKPT_SAVED && pthread_join(thread, NULL) == 0);
    _exit(0);
  }
  int status = -1;
  EXPECT(wait(&status) > 0 && status == 0);
}

static void saves_once(void) { EXPECT(ckpt() == CKPT_SAVED); }

static void child_calls_before_and_after_an_exec(void) {
  if (fork() == 0) {
    saves_once();
    EXPECT(rmdir("started") == 0);
    execl("/proc/self/exe", "api", "saves_once", NULL);
    _exit(1);
  }
  int status = -1;
  EXPECT(wait(&status) > 0 && status == 0);
  EXPECT(rmdir("passed") == 0); /* The second program has left this mark. */
}

RUN_SCENARIOS(SCENARIO(saves_once), SCENARIO(child_calls_before_and_after_an_exec),
              SCENARIO(child_threads_get_their_own_answers), SCENARIO(saves_and_goes_on),
              SCENARIO(hooks_nest), SCENARIO(overlapping_disables_do_not_starve),
              SCENARIO(thread_forks_around_checkpoints),
              SCENARIO(hooks_have_room_and_may_start_threads), SCENARIO(scratch_is_left_out),
              SCENARIO(full_descriptor_table), SCENARIO(no_memory_to_spare),
              SCENARIO(threads_call_at_once), SCENARIO(child_calls_for_the_tree),
              SCENARIO(disabled_until_told), SCENARIO(child_disabled_until_told),
              SCENARIO(waits_for_signals), SCENARIO(tree_waits_for_signals),
              SCENARIO(periodic_saves_leave_no_trace))
