/* Passes messages of many sizes between all ranks and checks every byte, until the test lets it
 * end. The test builds it with each MPI's own compiler. */
#include <mpi.h>

#include "../scenario.h"

enum { LARGEST = 4 << 20, BLOCK = 40000 };

static int rank, ranks;
static uint8_t *sent, *received;

static unsigned seed(int round, int sender) { return round * 64 + sender; }

static void pass_around(int round, int distance) {
  static const int sizes[] = {1, 100, 9000, 70000, LARGEST};
  const int size = sizes[round % 5], from = (rank + ranks - distance) % ranks;
  MPI_Request requests[2];
  write_pattern(sent, size, seed(round, rank));
  MPI_Isend(sent, size, MPI_BYTE, (rank + distance) % ranks, round, MPI_COMM_WORLD, &requests[0]);
  if (rank == round % ranks) usleep(2000); /* So that checkpoints find messages in flight. */
  MPI_Irecv(received, size, MPI_BYTE, from, round, MPI_COMM_WORLD, &requests[1]);
  MPI_Status statuses[2];
  MPI_Waitall(2, requests, statuses);
  EXPECT(has_pattern(received, size, seed(round, from)));
}

static void run_collectives(int round) {
  long mine = (long)round * (rank + 1), sum = 0;
  MPI_Allreduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  EXPECT(sum == (long)round * ranks * (ranks + 1) / 2);
  for (int to = 0; to < ranks; to++) {
    write_pattern(sent + (size_t)to * BLOCK, BLOCK, seed(round + to, rank));
  }
  MPI_Alltoall(sent, BLOCK, MPI_BYTE, received, BLOCK, MPI_BYTE, MPI_COMM_WORLD);
  for (int from = 0; from < ranks; from++) {
    EXPECT(has_pattern(received + (size_t)from * BLOCK, BLOCK, seed(round + rank, from)));
  }
}

/* The first rank answers each mark "ask-N" with "answer-N" once all sizes have gone round again. */
static bool should_go_on(int round) {
  static int answered, due = -1;
  char mark[32];
  int go_on = 1;
  if (rank == 0) {
    snprintf(mark, sizeof mark, "ask-%d", answered);
    if (due < 0 && has_mark(mark)) due = round + 5;
    if (round == due) {
      snprintf(mark, sizeof mark, "answer-%d", answered++);
      printf("%s\n", mark);
      fflush(stdout);
      EXPECT(make_mark(mark));
      due = -1;
    }
    go_on = !may_proceed();
  }
  MPI_Bcast(&go_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
  return go_on;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  EXPECT(getcwd(scenario_home, sizeof scenario_home) != NULL);
  EXPECT(rank != 0 || make_mark("started"));
  sent = malloc(LARGEST);
  received = malloc(LARGEST);
  for (int round = 0; should_go_on(round); round++) {
    pass_around(round, 1 + round % (ranks - 1));
    run_collectives(round);
  }
  /* A new communicator may need new shared memory and connections. */
  MPI_Comm copy;
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  MPI_Barrier(copy);
  EXPECT(rank != 0 || make_mark("passed"));
  if (getenv("END_BY_ABORT") != NULL) {
    if (rank == 0) MPI_Abort(MPI_COMM_WORLD, 0);
    for (;;) pause();
  }
  MPI_Finalize();
  return 0;
}
