// The nanoseconds of a send to the caller itself and its receive, for each call, at their best. Run it with and without
// `mpiexec --profile` for what that adds.
#include <mpi.h>
#include <stdio.h>

enum { ROUNDS = 2000, PAIRS = 500 };

int main(int argc, char **argv)
{
    double best = 1, word = 0;
    MPI_Init(&argc, &argv);
    for (int round = 0; round < ROUNDS; round++) {
        double start = MPI_Wtime();
        for (int pair = 0; pair < PAIRS; pair++) {
            MPI_Send(&word, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
            MPI_Recv(&word, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        double took = MPI_Wtime() - start;
        best = took < best ? took : best;
    }
    printf("%.1f ns\n", best * 1e9 / (2 * PAIRS));
    return MPI_Finalize();
}
