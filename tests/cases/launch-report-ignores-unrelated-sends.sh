#!/bin/sh
# A rank that waits for one that is busy is in no deadlock, whatever else it has under way.
. "$(dirname "$0")/check.sh"

cat >waits.c <<'END'
#include "check.h"
int main(int argc, char **argv)
{
    int word = 0;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD);
    MPI_Issend(&word, 1, MPI_INT, rank, 5, MPI_COMM_WORLD, &request);
    if (rank == 0 && argc == 1)
        pause();
    if (rank == 2)
        MPI_Probe(0, 77, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Recv(&word, 1, MPI_INT, 1 - rank, 77, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
END
$MPICC -I"$here" waits.c -o waits || fail "cannot build"
launch --timeout 2 -n 3 ./waits >report 2>&1
grep -q 'tag 77' report && ! grep -q 'deadlock\|receive tag 5' report || fail "$(cat report)"
launch --timeout 2 -n 3 ./waits both >report 2>&1
same verdict "  deadlock: rank 0 waits for rank 1, which waits for rank 0" "$(grep deadlock report)"
