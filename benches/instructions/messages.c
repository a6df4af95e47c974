// Rank 0 sends 8-byte messages to rank 1, which lets them arrive before it looks, so that no waiting is counted.
#include <mpi.h>
#include <unistd.h>

enum { ROUNDS = 400, BURST = 64 };

int main(int argc, char **argv)
{
    int rank;
    double words[BURST] = {0};
    MPI_Request requests[BURST];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; rank == 1 && i < BURST; i++)
            MPI_Irecv(&words[i], 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &requests[i]);
        if (rank == 0)
            MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else
            MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
        for (int i = 0; rank == 0 && i < BURST; i++)
            MPI_Isend(&words[i], 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD, &requests[i]);
        usleep(rank * 20000);
        MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Finalize();
    return 0;
}
