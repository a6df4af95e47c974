// A job with something to find for `mpiexec --profile`: one rank computes five times as long, and one call is hot.
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

enum { EDGE = 4096, SMALL_SUMS = 3 };

int main(int argc, char **argv)
{
    int rank, size;
    static double edge[EDGE], ghost[EDGE];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = 0; step < (argc > 1 ? atoi(argv[1]) : 20); step++) {
        usleep(rank == size / 2 ? 100000 : 20000);
        MPI_Allreduce(MPI_IN_PLACE, edge, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        for (int way = -1; way <= 1; way += 2)
            MPI_Sendrecv(edge, way < 0 ? EDGE : EDGE / 8, MPI_DOUBLE, (rank + way + size) % size, 0, ghost, EDGE,
                         MPI_DOUBLE, (rank - way + size) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int sum = 0; sum < SMALL_SUMS; sum++)
            MPI_Reduce(edge, ghost, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
