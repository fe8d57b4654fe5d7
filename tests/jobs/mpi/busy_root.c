/* The other ranks send their first message to rank 0, which stays outside MPI until the directory
 * "open-0" exists. So Open MPI does not accept their connections until then. */
#include <mpi.h>

#include "../scenario.h"

int main(int argc, char** argv) {
  int rank = 0, ranks = 0, sum = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (rank == 0) {
    EXPECT(mkdir("busy", 0777) == 0);
    puts("at gate 0");
    fflush(stdout);
    while (access("open-0", F_OK) != 0) usleep(10000);
    for (int from = 1, value = 0; from < ranks; from++, sum += value)
      MPI_Recv(&value, 1, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    printf("sum %d\n", sum);
  } else {
    /* Rank 0 would still accept a connection while it is in MPI_Init(). */
    while (access("busy", F_OK) != 0) usleep(10000);
    MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
  }
  MPI_Finalize();
  return 0;
}
