// A job that only counts its ranks, which shows that all have started and can reach each other.
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    int rank, ranks = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d ranks\n", ranks);
    return MPI_Finalize();
}
