// Prints half the round trip of 8 bytes between two ranks, in nanoseconds, in the median batch. ping_pong.rs is alike.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCHES = 21, ROUNDS = 10000 };

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
    int rank;
    long word = 0;
    double times[BATCHES];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = MPI_Wtime();
        for (int round = 0; round < ROUNDS; round++) {
            if (rank == 0)
                MPI_Send(&word, 1, MPI_LONG, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(&word, 1, MPI_LONG, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            word += rank;
            if (rank == 1)
                MPI_Send(&word, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD);
        }
        times[batch] = MPI_Wtime() - start;
    }
    qsort(times, BATCHES, sizeof *times, ascending);
    if (rank == 0)
        printf("%.1f\n", times[BATCHES / 2] / ROUNDS / 2 * 1e9);
    MPI_Finalize();
    return word != BATCHES * ROUNDS;
}
