/* The last rank kills itself amid reductions. Prints the milliseconds until all others have a shrunk communicator. */
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm comm, smaller;
    int rank, size, one = 1, sum;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    double death = now() + 500;
    MPI_Bcast(&death, 1, MPI_DOUBLE, size - 1, comm);
    while (MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS)
        if (rank == size - 1 && now() >= death)
            raise(SIGKILL);
    MPIX_Comm_revoke(comm);
    MPIX_Comm_shrink(comm, &smaller);
    double taken = now() - death;
    MPI_Allreduce(MPI_IN_PLACE, &taken, 1, MPI_DOUBLE, MPI_MAX, smaller);
    MPI_Comm_size(smaller, &sum);
    if (rank == 0 && sum == size - 1)
        printf("shrunk after %.1f\n", taken), fflush(stdout);
    return MPI_Finalize();
}
