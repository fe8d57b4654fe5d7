/* A job of three stages whose output and files depend on every message that it has passed. After
 * each stage it prints "at gate N", and goes on passing messages until the directory "open-N"
 * exists. The test builds it with each MPI's own compiler.
 *
 * Each file is changed in a way that shows if the change is made twice. */
#include <fcntl.h>
#include <mpi.h>

#include "../scenario.h"

enum { STAGES = 3, STEPS = 6, LARGEST = 6 << 20, SLOTS = 40000, RECORD = 32 };

static int rank, ranks;
static uint8_t *sent, *received;
static uint64_t state;

/* The ranks outnumber the processors, so they must not spin. */
static void await_all(int count, MPI_Request* requests) {
  MPI_Status statuses[2];
  for (int done = 0; MPI_Testall(count, requests, &done, statuses), !done;) usleep(100);
}

static uint64_t sum_over_ranks(uint64_t own) {
  uint64_t sum = 0;
  MPI_Request request;
  MPI_Iallreduce(&own, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD, &request);
  await_all(1, &request);
  return sum;
}

/* A later stage reaches further, so Open MPI makes new connections after each gate. */
static void pass_around(int round, int stage) {
  static const int sizes[] = {8, 900, 70000, LARGEST};
  const int size = sizes[round % 4], distance = 1 + stage % (ranks - 1);
  const int from = (rank + ranks - distance) % ranks;
  MPI_Request requests[2];
  write_pattern(sent, size, round * 64 + rank);
  MPI_Irecv(received, size, MPI_BYTE, from, round % 999, MPI_COMM_WORLD, &requests[0]);
  MPI_Isend(sent, size, MPI_BYTE, (rank + distance) % ranks, round % 999, MPI_COMM_WORLD,
            &requests[1]);
  await_all(2, requests);
  EXPECT(has_pattern(received, size, round * 64 + from));
}

static void append_line(const char* path, int step) {
  FILE* file = fopen(path, "a");
  EXPECT(file != NULL);
  fprintf(file, "step %d rank %d\n", step, rank);
  EXPECT(fclose(file) == 0);
}

/* The ranks' counters lie side by side, so that all nodes change the same blocks of the file. */
static void count_in_place(int table, int step) {
  for (int slot = step % 7 * ranks + rank; slot < SLOTS; slot += 2500 * ranks) {
    uint64_t count = 0;
    EXPECT(pread(table, &count, sizeof count, slot * 8L) == sizeof count);
    count += state % 1000;
    EXPECT(pwrite(table, &count, sizeof count, slot * 8L) == sizeof count);
  }
}

/* One rank makes a directory, all write a file in it, and another rank puts that file in the place
 * of the last one. */
static void replace_result(int step) {
  char line[RECORD + 1], old[RECORD] = "none";
  if (rank == 0) EXPECT(mkdir("draft", 0777) == 0);
  sum_over_ranks(0);
  const int last = open("result", O_RDONLY), next = open("draft/result", O_WRONLY | O_CREAT, 0666);
  EXPECT(step == 0 ? last < 0 : pread(last, old, RECORD - 1, (off_t)rank * RECORD) > 0);
  EXPECT(step == 0 || atoi(old) == step - 1);
  snprintf(line, sizeof line, "%-*d\n", RECORD - 1, step);
  EXPECT(pwrite(next, line, RECORD, (off_t)rank * RECORD) == RECORD);
  close(last);
  close(next);
  sum_over_ranks(0);
  if (rank == ranks - 1) EXPECT(rename("draft/result", "result") == 0 && rmdir("draft") == 0);
  sum_over_ranks(0);
}

static void count_in_own_tmp(const char* path, int step) {
  char text[16] = "0";
  FILE* file = fopen(path, step == 0 ? "w+" : "r+");
  EXPECT(file != NULL);
  EXPECT(step == 0 || fgets(text, sizeof text, file) != NULL);
  EXPECT(atoi(text) == step);
  rewind(file);
  fprintf(file, "%d\n", step + 1);
  EXPECT(fclose(file) == 0);
}

static void wait_at_gate(int stage) {
  char name[32];
  snprintf(name, sizeof name, "open-%d", stage);
  if (rank == 0) printf("at gate %d\n", stage);
  for (int round = 0; sum_over_ranks(rank == 0 && access(name, F_OK) == 0) == 0; round++) {
    pass_around(round, stage);
    usleep(5000);
  }
}

int main(int argc, char** argv) {
  char own_file[32], temporary[64];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  /* MPICH leaves stdout with a buffer of one byte, which would mix the ranks' lines. */
  static char line[256];
  setvbuf(stdout, line, _IOLBF, sizeof line);
  printf("rank %d of %d has started\n", rank, ranks);
  sent = malloc(LARGEST);
  received = malloc(LARGEST);
  /* Memory that never changes, for an incremental save to reuse. */
  const size_t ballast_size = argc > 1 ? (size_t)atoi(argv[1]) << 20 : 0;
  uint8_t* ballast = malloc(ballast_size + 1);
  write_pattern(ballast, ballast_size, rank);
  snprintf(own_file, sizeof own_file, "rank-%d.log", rank);
  snprintf(temporary, sizeof temporary, "/tmp/steps-%d", rank % 2);
  const int table = open("table", O_RDWR | O_CREAT, 0666);
  EXPECT(rank != 0 || ftruncate(table, SLOTS * 8L) == 0);
  for (int step = 0; step < STAGES * STEPS; step++) {
    pass_around(step, step / STEPS);
    state = state * 31 + sum_over_ranks(state + received[7] + rank);
    printf("step %d rank %d state %016lx\n", step, rank, state);
    append_line("all.log", step);
    append_line(own_file, step);
    count_in_place(table, step);
    count_in_own_tmp(temporary, step);
    replace_result(step);
    if (step % STEPS == STEPS - 1) wait_at_gate(step / STEPS);
  }
  EXPECT(has_pattern(ballast, ballast_size, rank));
  free(ballast);
  unlink(temporary);
  /* On TCP, MPI_Finalize() of MPICH 4.0 often hangs, without ckpt too, if one rank is ahead. */
  MPI_Barrier(MPI_COMM_WORLD);
  usleep(300000);
  MPI_Finalize();
  return 0;
}
