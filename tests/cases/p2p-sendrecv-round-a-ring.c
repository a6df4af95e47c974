// ranks: 1 2 3
// MPI_Sendrecv and its replacing form give the data, the status and the errors of a send and a receive, at any length.
#include "check.h"

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    int rank = rank_in(world), size = size_of(world), to = (rank + 1) % size, from = (rank + size - 1) % size;
    int counts[] = {0, 1, 2, 11, 1000, 20000, 2};
    MPI_Status status;
    for (int i = 0; i < LEN(counts); i++) {
        int count = counts[i], *out = new_ints(count), *in = new_ints(count);
        fill(out, count, rank);
        OK(MPI_Sendrecv(out, count, MPI_INT, to, i, in, count, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, world, &status));
        CHECK(filled(in, count, from) && in[count] == -1);
        CHECK(status.MPI_SOURCE == from && status.MPI_TAG == i && count_of(&status, MPI_INT) == count);
        OK(MPI_Sendrecv_replace(out, count, MPI_INT, to, i, from, i, world, &status));
        CHECK(filled(out, count, from) && out[count] == -1 && count_of(&status, MPI_INT) == count);
        free(out), free(in);
    }

    int pair[2] = {rank, rank}, room[2] = {-1, -1}, found;
    int code = MPI_Sendrecv(pair, 2, MPI_INT, to, 0, room, 1, MPI_INT, from, 0, world, MPI_STATUS_IGNORE);
    CHECK(class_of(code) == MPI_ERR_TRUNCATE && room[1] == -1);
    // Nothing leaves if the receive is refused.
    code = MPI_Sendrecv(pair, 2, MPI_INT, to, 0, room, 2, MPI_INT, size, 0, world, MPI_STATUS_IGNORE);
    CHECK(class_of(code) == MPI_ERR_RANK);
    OK(MPI_Sendrecv(pair, 2, MPI_INT, MPI_PROC_NULL, 0, room, 2, MPI_INT, MPI_PROC_NULL, 0, world, &status));
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL);
    MPI_Barrier(world);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    MPI_Finalize();
    return 0;
}
