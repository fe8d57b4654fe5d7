// Jobs whose images the tests look into. Each also checks its own state after a restart.
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/wait.h>

#include <atomic>
#include <thread>

#include "scenario.h"

namespace solver {

volatile long iteration = 0;
std::atomic<int> in_place = 0;

template <class T>
struct Grid {
  [[gnu::noinline]] static void relax(T tolerance) {
    const volatile T residual = tolerance * 2;
    in_place++;
    while (!may_proceed()) usleep(1000);
    EXPECT(residual == tolerance * 2);
  }
};

}  // namespace solver

namespace {

constexpr size_t kMiB = 1 << 20;
std::atomic<bool> done = false;

// Stopped in the middle of its own code, with a known value in a vector register.
[[gnu::noinline]] void spin() {
  register double marker asm("xmm9") = 1234.5;
  asm volatile("" : "+x"(marker));
  solver::in_place++;
  while (!done.load(std::memory_order_relaxed)) asm volatile("pause" : "+x"(marker));
  EXPECT(marker == 1234.5);
}

[[gnu::noinline]] void descend(int depth) {  // NOLINT(misc-no-recursion)
  if (depth == 0) return solver::Grid<double>::relax(0.25);
  descend(depth - 1);
  asm volatile("");  // Not a tail call.
}

[[gnu::noinline]] void handle_signal(int /*signal*/) { solver::Grid<int>::relax(1); }

[[gnu::noinline]] void interrupt_self() { EXPECT(raise(SIGURG) == 0); }

[[gnu::noinline]] void threads() {
  solver::iteration = 4711;
  EXPECT(signal(SIGURG, handle_signal) != SIG_ERR);
  std::thread spinner(spin);
  std::thread deep(descend, 500);
  std::thread interrupted(interrupt_self);
  pthread_setname_np(spinner.native_handle(), "spinner");
  pthread_setname_np(deep.native_handle(), "deep");
  pthread_setname_np(interrupted.native_handle(), "interrupted");
  while (solver::in_place < 3) usleep(1000);
  await_checkpoints();
  done = true;
  for (std::thread* each : {&spinner, &deep, &interrupted}) each->join();
  EXPECT(solver::iteration == 4711);
}

// Leaks 64 MiB, a descriptor and a thread when the test asks.
void leak_in_pieces_of(size_t size) {
  void* ballast = malloc(16 * kMiB);
  write_pattern(ballast, 16 * kMiB, 1);
  declare_ready();
  while (!has_mark("leak")) usleep(1000);
  for (size_t i = 0; i < 64 * kMiB / size; i++) {
    void* volatile lost = malloc(size);  // NOLINT(clang-analyzer-unix.Malloc)
    memset(lost, 1 + static_cast<int>(i % 255), size);
  }
  EXPECT(open("leaked.log", O_CREAT | O_WRONLY, 0600) >= 0);
  std::thread idle(solver::Grid<int>::relax, 1);
  pthread_setname_np(idle.native_handle(), "latecomer");
  EXPECT(make_mark("leaked"));
  idle.join();
  EXPECT(has_pattern(ballast, 16 * kMiB, 1));
  free(ballast);
}

void leak_small() { leak_in_pieces_of(1024); }
void leak_large() { leak_in_pieces_of(4 * kMiB); }

void leak_from_thread() { std::thread(leak_small).join(); }

[[gnu::noinline]] void work_as_child() {
  prctl(PR_SET_NAME, "worker");
  solver::iteration = 2;
  EXPECT(make_mark("forked"));
  solver::Grid<int>::relax(1);
  _exit(0);
}

void tree() {
  const pid_t ended = fork();
  if (ended == 0) _exit(7);
  siginfo_t info;
  EXPECT(waitid(P_PID, ended, &info, WEXITED | WNOWAIT) == 0);
  const pid_t worker = fork();
  if (worker == 0) work_as_child();
  solver::iteration = 1;
  while (!has_mark("forked")) usleep(1000);
  await_checkpoints();
  int status = 0;
  EXPECT(waitpid(worker, &status, 0) == worker && status == 0);
  EXPECT(waitpid(ended, &status, 0) == ended && WEXITSTATUS(status) == 7);
}

char* map_text(const char* text, size_t size, int flags, int fd, off_t offset = 0) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, offset);
  EXPECT(memory != MAP_FAILED);
  return static_cast<char*>(memcpy(memory, text, strlen(text) + 1));
}

}  // namespace

char* volatile texts[5];  // For gdb to print.

namespace {

// Many descriptors, names that would upset a terminal, and memory of every kind.
void holdings() {
  const char* name = "evil\033[2J\n\xff\xc2\x9b\"\\name";
  prctl(PR_SET_NAME, name);
  const int file = open(name, O_CREAT | O_RDWR, 0600);
  EXPECT(file >= 0 && ftruncate(file, 4096) == 0 && lseek(file, 1234, SEEK_SET) == 1234);
  for (int i = 0; i < 200; i++) EXPECT(open("/dev/null", O_RDONLY) >= 0);
  const int memory_file = memfd_create("scratch", 0);
  EXPECT(ftruncate(memory_file, 8192) == 0);
  const int segment = shmget(IPC_PRIVATE, 4096, 0600);
  texts[0] = map_text("sparse", 4096 * kMiB, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  texts[0][4000 * kMiB] = 1;
  texts[1] = map_text("mapped file", 4096, MAP_SHARED, file);
  texts[2] = map_text("shared", 4096, MAP_SHARED | MAP_ANONYMOUS, -1);
  texts[3] = map_text("memory file", 4096, MAP_SHARED, memory_file, 4096);
  texts[4] = static_cast<char*>(memcpy(shmat(segment, nullptr, 0), "segment", sizeof "segment"));
  EXPECT(shmctl(segment, IPC_RMID, nullptr) == 0);
  await_checkpoints();
  EXPECT(lseek(file, 0, SEEK_CUR) == 1234 && strcmp(texts[2], "shared") == 0);
}

}  // namespace

RUN_SCENARIOS(SCENARIO(threads), SCENARIO(leak_small), SCENARIO(leak_large),
              SCENARIO(leak_from_thread), SCENARIO(tree), SCENARIO(holdings))
