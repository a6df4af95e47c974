// ranks: 2 3
// A nonblocking and a blocking collective do not mix up their messages when ranks start them in different orders. The
// standard forbids that order, but mpi4py relies on it. And a grid with a dimension of length zero has no rank.
#include "check.h"

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), sum = 1, dims[2] = {2, 0}, periods[2] = {0, 0}, mapped;
    MPI_Request request;
    if (rank != 0)
        MPI_Barrier(MPI_COMM_WORLD);
    MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    if (rank == 0)
        MPI_Barrier(MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(sum == size_of(MPI_COMM_WORLD));
    MPI_Cart_map(MPI_COMM_WORLD, 2, dims, periods, &mapped);
    CHECK(mapped == MPI_UNDEFINED);
    MPI_Finalize();
    return 0;
}
