/* Prints the seconds that 1 byte and 1 MiB take from one rank to the other. Each is the best of
 * several batches, since noise only ever adds time.
 *
 * With the argument 0, 1 or 2, three jobs take turns by the clock, so that all meet the same noise,
 * and each prints its median batch. Each makes the directory "ready-N", and waits for "go". */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { BATCHES = 200, LARGE = 1 << 20, JOBS = 3, TURN_MICROSECONDS = 10000 };

static char buffer[LARGE];
static int turn = -1;

static void await_turn(void) {
  const long round = (long)JOBS * TURN_MICROSECONDS;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  const long into_round = (now.tv_sec * 1000000 + now.tv_nsec / 1000) % round;
  usleep((round + (long)turn * TURN_MICROSECONDS - into_round) % round);
  MPI_Barrier(MPI_COMM_WORLD);
}

static int compare(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static double seconds_one_way(int rank, int size, int trips) {
  double seconds[BATCHES];
  for (int batch = 0; batch < BATCHES; batch++) {
    if (turn >= 0) await_turn();
    const double start = MPI_Wtime();
    for (int step = 0; step < 2 * trips; step++) {
      if (step % 2 == rank) {
        MPI_Send(buffer, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
      } else {
        MPI_Recv(buffer, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      }
    }
    seconds[batch] = (MPI_Wtime() - start) / (2 * trips);
  }
  qsort(seconds, BATCHES, sizeof *seconds, compare);
  return seconds[turn >= 0 ? BATCHES / 2 : 0];
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Barrier(MPI_COMM_WORLD);
  if (argc > 1) {
    char ready[32];
    turn = atoi(argv[1]);
    snprintf(ready, sizeof ready, "ready-%d", turn);
    mkdir(ready, 0777);
    while (access("go", F_OK) != 0) usleep(10000);
  }
  const double small = seconds_one_way(rank, 1, 200);
  const double large = seconds_one_way(rank, LARGE, 2);
  if (rank == 0) printf("%g %g\n", small, large);
  /* On TCP, MPI_Finalize() of MPICH 4.0 often hangs if one rank is ahead. */
  MPI_Barrier(MPI_COMM_WORLD);
  usleep(300000);
  MPI_Finalize();
  return 0;
}
