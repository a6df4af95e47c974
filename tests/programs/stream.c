// stream MESSAGES: each rank sends checked messages of mixed sizes, up to 4 MiB, to the next rank.
#include "check.h"

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), before = (rank + size - 1) % size;
    for (int message = 0; message < atoi(argv[1]); message++) {
        int count = (1 << message * 5 % 21) - message % 2;
        /* The receive buffer is left uninitialised, so that Valgrind can tell whether it is written. */
        int *out = new_ints(count), *in = malloc((count + 1) * sizeof(int));
        MPI_Request request;
        MPI_Status status;
        fill(out, count, message + rank);
        MPI_Irecv(in, count + 1, MPI_INT, before, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
        MPI_Send(out, count, MPI_INT, (rank + 1) % size, message, MPI_COMM_WORLD);
        MPI_Wait(&request, &status);
        CHECK(status.MPI_TAG == message && count_of(&status, MPI_INT) == count && filled(in, count, message + before));
        MPI_Barrier(MPI_COMM_WORLD);
        free(out);
        free(in);
    }
    MPI_Finalize();
    return 0;
}
