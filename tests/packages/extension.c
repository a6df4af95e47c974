/* A library that Python loads, and that uses a communicator of mpi4py's. */
#include <mpi.h>

int count_ranks(MPI_Comm comm) {
    int count = 1;
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, comm);
    return count;
}
