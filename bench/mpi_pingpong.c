/* Prints the seconds that 1 byte and 1 MiB take from one rank to the other. Each is the best of
 * several batches, since noise only ever adds time. With an argument, the ranks make the directory
 * "ready" and wait for that file first, so that they can be evicted and resumed. */
#include <mpi.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BATCHES = 200, LARGE = 1 << 20 };

static char buffer[LARGE];

static double seconds_one_way(int rank, int size, int trips) {
  double best = 1e9;
  for (int batch = 0; batch < BATCHES; batch++) {
    const double start = MPI_Wtime();
    for (int step = 0; step < 2 * trips; step++) {
      if (step % 2 == rank) {
        MPI_Send(buffer, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
      } else {
        MPI_Recv(buffer, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      }
    }
    const double seconds = (MPI_Wtime() - start) / (2 * trips);
    if (seconds < best) best = seconds;
  }
  return best;
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Barrier(MPI_COMM_WORLD);
  if (argc > 1 && rank == 0) mkdir("ready", 0777);
  while (argc > 1 && access(argv[1], F_OK) != 0) usleep(10000);
  const double small = seconds_one_way(rank, 1, 200);
  const double large = seconds_one_way(rank, LARGE, 2);
  if (rank == 0) printf("%g %g\n", small, large);
  /* On TCP, MPI_Finalize() of MPICH 4.0 often hangs if one rank is ahead. */
  MPI_Barrier(MPI_COMM_WORLD);
  usleep(300000);
  MPI_Finalize();
  return 0;
}
