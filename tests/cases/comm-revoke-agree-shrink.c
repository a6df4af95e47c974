// ranks: 2 3 11
/* These work without fault tolerance too. A revocation ends what waits on every rank, and touches no other communicator. */
#include "check.h"
#include <mpi-ext.h>

enum { LONG = 100000 };

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm comm, again;
    MPI_Request requests[4];
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), next = (rank + 1) % size, flag, spare, *data = new_ints(LONG);
    for (int barriers = 0; barriers <= 300; barriers += 300) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        for (int i = 0; i < barriers; i++)
            OK(MPI_Barrier(comm));
        OK(MPIX_Comm_is_revoked(comm, &flag));
        CHECK(!flag);
        MPI_Irecv(&flag, 1, MPI_INT, next, 1, comm, &requests[0]);
        MPI_Irecv(&spare, 1, MPI_INT, MPI_ANY_SOURCE, 1, comm, &requests[1]);
        MPI_Issend(data, 1, MPI_INT, next, 2, comm, &requests[2]);
        MPI_Issend(data, LONG, MPI_INT, next, 2, comm, &requests[3]);
        OK(MPI_Barrier(MPI_COMM_WORLD));
        if (rank == size - 1)
            OK(MPIX_Comm_revoke(comm));
        CHECK(class_of(MPI_Barrier(comm)) == MPIX_ERR_REVOKED);
        for (int i = 0; i < LEN(requests); i++)
            CHECK(class_of(MPI_Wait(&requests[i], MPI_STATUS_IGNORE)) == MPIX_ERR_REVOKED);
        OK(MPIX_Comm_is_revoked(comm, &flag));
        CHECK(flag && class_of(MPI_Send(data, 1, MPI_INT, next, 0, comm)) == MPIX_ERR_REVOKED);
        CHECK(class_of(MPI_Send(data, 1, MPI_INT, MPI_PROC_NULL, 0, comm)) == MPIX_ERR_REVOKED);
        CHECK(class_of(MPI_Recv(data, 1, MPI_INT, MPI_PROC_NULL, 0, comm, MPI_STATUS_IGNORE)) == MPIX_ERR_REVOKED);
        CHECK(class_of(MPI_Probe(next, 0, comm, MPI_STATUS_IGNORE)) == MPIX_ERR_REVOKED);
        CHECK(class_of(MPI_Comm_dup(comm, &again)) == MPIX_ERR_REVOKED);

        flag = ~(1 << rank);
        OK(MPIX_Comm_agree(comm, &flag));
        CHECK(flag == -(1 << size));
        OK(MPIX_Comm_shrink(comm, &again));
        MPI_Comm_compare(again, MPI_COMM_WORLD, &flag);
        CHECK(flag == MPI_CONGRUENT);
        OK(MPI_Barrier(again));
        MPI_Comm_free(&comm), MPI_Comm_free(&again);
    }
    return MPI_Finalize();
}
