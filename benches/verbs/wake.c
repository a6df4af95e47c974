// Prints the median microseconds of a round trip to a rank that has waited for 20 ms, and so sleeps.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { SAMPLES = 41, BUSY = 100 };

static int rank;

static double round_trip(void)
{
    double word = 0, start = MPI_Wtime();
    if (rank == 0)
        MPI_Send(&word, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(&word, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1)
        MPI_Send(&word, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
    return MPI_Wtime() - start;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
    double samples[SAMPLES];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int sample = 0; sample < SAMPLES; sample++) {
        for (int i = 0; i < BUSY; i++)
            round_trip();
        for (double end = MPI_Wtime() + 0.02; rank == 0 && MPI_Wtime() < end;) {}
        samples[sample] = round_trip();
    }
    qsort(samples, SAMPLES, sizeof *samples, ascending);
    if (rank == 0)
        printf("%.0f\n", 1e6 * samples[SAMPLES / 2]);
    MPI_Finalize();
    return 0;
}
