// Rank 0 sends 8-byte messages one by one, and rank 1 receives them once they have arrived. Only `counted` is measured.
#include <mpi.h>
#include <unistd.h>

enum { ROUNDS = 20, MESSAGES = 48 };

static int rank;

static void pass(int from)
{
    double word = 0;
    if (rank == from)
        MPI_Send(&word, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(&word, 1, MPI_DOUBLE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

__attribute__((noinline)) void counted(void)
{
    for (int i = 0; i < MESSAGES; i++)
        pass(0);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < 200; i++)
        pass(i % 2);
    for (int round = 0; round < ROUNDS; round++) {
        usleep(rank * 300000);
        counted();
        pass(1);
    }
    MPI_Finalize();
    return 0;
}
