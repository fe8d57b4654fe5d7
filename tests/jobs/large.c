/* Jobs with very many processes, mappings or descriptors, or with little memory to spare. The
 * variable COUNT says how many. */
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "tests/jobs/file_helpers.h"

enum { kPage = 4096 };

static int gate[2];
static _Atomic size_t* ready;
static size_t own_index;

static size_t count(void) {
  const char* text = getenv("COUNT");
  EXPECT(text != NULL);
  return strtoul(text, NULL, 10);
}

static uint64_t* map_words(size_t size, int sharing) {
  uint64_t* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
  EXPECT(memory != MAP_FAILED);
  return memory;
}

static uint64_t word_of(size_t index, size_t seed) {
  const uint64_t mixed = (index + 1 + (seed << 40)) * 0x9e3779b97f4a7c15U;
  return (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9U;
}

static void fill(uint64_t* memory, size_t size, size_t seed) {
  for (size_t i = 0; i < size / sizeof *memory; i++) memory[i] = word_of(i, seed);
}

static void check(const uint64_t* memory, size_t size, size_t seed) {
  for (size_t i = 0; i < size / sizeof *memory; i++) EXPECT(memory[i] == word_of(i, seed));
}

static void wait_at_gate(void) {
  (*ready)++;
  EXPECT(close(gate[1]) == 0 && is_at_end(gate[0]));
}

static void run_children(void (*work)(void)) {
  ready = (_Atomic size_t*)map_words(kPage, MAP_SHARED);
  EXPECT(pipe(gate) == 0);
  for (own_index = 0; own_index < count(); own_index++) start_child(work);
  while (*ready < count()) usleep(1000);
  await_checkpoints();
  EXPECT(close(gate[1]) == 0);
  for (size_t i = 0; i < count(); i++) {
    int status = -1;
    EXPECT(wait(&status) > 0 && status == 0);
  }
}

static void idle_processes(void) { run_children(wait_at_gate); }

static void hold_own_files(void) {
  char name[32];
  int ends[2];
  snprintf(name, sizeof name, "log-%zu", own_index);
  const int log = open(name, O_RDWR | O_CREAT, 0644), null = open("/dev/null", O_RDONLY);
  uint64_t* shared = map_words(kPage, MAP_SHARED);
  fill(shared, kPage, own_index);
  EXPECT(pipe(ends) == 0 && writes(ends[1], name) && writes(log, name));
  wait_at_gate();
  check(shared, kPage, own_index);
  EXPECT(is_at_end(null) && reads(ends[0], name) && file_holds(name, name));
  EXPECT(lseek(log, 0, SEEK_CUR) == (off_t)strlen(name));
}

static void processes_with_own_files(void) { run_children(hold_own_files); }

static void hold_four_mebibytes(void) {
  uint64_t* memory = map_words(4 << 20, MAP_PRIVATE);
  fill(memory, 4 << 20, own_index);
  wait_at_gate();
  check(memory, 4 << 20, own_index);
}

static void workers(void) { run_children(hold_four_mebibytes); }

static void mappings(void) {
  uint64_t* memory = map_words(count() * kPage, MAP_PRIVATE);
  fill(memory, count() * kPage, 0);
  for (size_t i = 0; i < count(); i += 2)
    EXPECT(mprotect((char*)memory + i * kPage, kPage, PROT_READ) == 0);
  await_checkpoints();
  check(memory, count() * kPage, 0);
}

/* Rewrites COUNT MiB without a pause, so a background save doubles its memory. */
static void rewriter(void) {
  const size_t size = count() << 20;
  uint64_t* memory = map_words(size, MAP_PRIVATE);
  size_t pass = 0;
  fill(memory, size, pass);
  for (declare_ready(); !may_proceed(); fill(memory, size, ++pass)) check(memory, size, pass);
}

/* Each descriptor has its own offset, and every other one is closed on exec. */
static void fill_table_then(void (*pause)(void), rlim_t soft, rlim_t hard) {
  char name[32];
  snprintf(name, sizeof name, "locked-%d", getpid());
  const struct flock whole = {.l_type = F_WRLCK};
  const int locked = open(name, O_RDWR | O_CREAT, 0644);
  EXPECT(dup2(locked, (int)soft - 1) >= 0 && close(locked) == 0);
  EXPECT(fcntl((int)soft - 1, F_SETLK, &whole) == 0);
  EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){soft, hard}) == 0);
  int last = locked;
  for (int fd; (fd = open("data", O_RDONLY | (last % 2 ? O_CLOEXEC : 0))) >= 0; last = fd)
    EXPECT(lseek(fd, fd, SEEK_SET) == fd);
  EXPECT(errno == EMFILE && flock(last, LOCK_SH) == 0);
  pause();
  struct rlimit limit;
  EXPECT(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == soft && limit.rlim_max == hard);
  for (int fd = locked + 1; fd <= last; fd++) {
    EXPECT(lseek(fd, 0, SEEK_CUR) == fd);
    EXPECT(fcntl(fd, F_GETFD) == (fd % 2 == 0 ? FD_CLOEXEC : 0));
  }
  struct flock found = whole;
  EXPECT(fcntl((int)soft - 1, F_OFD_GETLK, &found) == 0 && found.l_pid == getpid());
  EXPECT(flock(last - 1, LOCK_EX | LOCK_NB) == -1);
}

static void at_soft_limit(void) {
  close(make_file("data", "text", O_RDONLY));
  fill_table_then(await_checkpoints, count(), count() + 100);
}

static void at_hard_limit(void) {
  close(make_file("data", "text", O_RDONLY));
  fill_table_then(await_checkpoints, count(), count());
}

static void fill_table_in_child(void) { fill_table_then(wait_at_gate, 64, 64); }

static void children_at_hard_limit(void) {
  close(make_file("data", "text", O_RDONLY));
  run_children(fill_table_in_child);
}

RUN_SCENARIOS(SCENARIO(idle_processes), SCENARIO(processes_with_own_files), SCENARIO(workers),
              SCENARIO(mappings), SCENARIO(rewriter), SCENARIO(at_soft_limit),
              SCENARIO(at_hard_limit), SCENARIO(children_at_hard_limit))
