// ranks: 2 3
/* Communicators whose shared memory has been given back work as before, also while a slow rank has still to read. */
#include "check.h"

enum { COMMS = 24, N = 1 << 17 };

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int me = rank_in(MPI_COMM_WORLD), *data = new_ints(N);
    MPI_Comm comms[COMMS];
    for (int c = 0; c < COMMS; c++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[c]);
        for (int i = 0; i < 260; i++)
            MPI_Barrier(comms[c]);
    }
    for (int step = 0; step < 4 * COMMS; step++) {
        MPI_Comm comm = comms[step % COMMS];
        if (me == 1 && step % 16 == 0)
            usleep(50000);
        fill(data, N, me == 0 ? step : -1);
        MPI_Bcast(data, N, MPI_INT, 0, comm);
        CHECK(filled(data, N, step));
        if (step >= COMMS && step % 3 == 0) {
            MPI_Allreduce(MPI_IN_PLACE, data, N, MPI_INT, MPI_MIN, comm);
            CHECK(filled(data, N, step));
        }
    }
    for (int c = 0; c < COMMS; c++)
        MPI_Comm_free(&comms[c]);
    MPI_Finalize();
    return 0;
}
