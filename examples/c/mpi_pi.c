/* Sums a series for pi on all ranks. It knows nothing of checkpoints:
 *
 *   mpicc -O2 -o pi mpi_pi.c
 *   ckpt run -- mpiexec -n 4 ./pi [ROUNDS]
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { TERMS_PER_ROUND = 100000000 };

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 1;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 1000;
  double pi = 0;
  for (long round = 0; round < rounds; round++) {
    double part = 0;
    double sum = 0;
    for (long k = round * TERMS_PER_ROUND + rank; k < (round + 1) * TERMS_PER_ROUND; k += ranks) {
      part += (k % 2 == 0 ? 4.0 : -4.0) / (double)(2 * k + 1);
    }
    MPI_Allreduce(&part, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    pi += sum;
    if (rank == 0) {
      printf("round %ld: %.15f\n", round + 1, pi);
      fflush(stdout);
    }
  }
  MPI_Finalize();
  return 0;
}
