// ranks: 1 2
// A long partition arrives while the others are not ready, whatever the receiver's own partitions are. Any number of
// partitioned operations with one tag pair up in the order of their preparation, in whichever order they are made ready.
#include "check.h"

enum { PARTS = 6, EACH = 5000, MANY = 300 };

static void one_at_a_time(int to, int from)
{
    int *out = new_ints(PARTS * EACH), *in = new_ints(PARTS * EACH), flag;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Psend_init(out, PARTS, EACH, MPI_INT, to, 3, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(in, PARTS / 2, 2 * EACH, MPI_INT, from, 3, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[1]);
    for (int round = 0; round < 3; round++) {
        MPI_Startall(2, requests);
        for (int pair = PARTS / 2 - 1; pair >= 0; pair--) {
            fill(out + 2 * pair * EACH, 2 * EACH, round + pair);
            MPI_Pready(2 * pair, requests[0]);
            MPI_Parrived(requests[1], pair, &flag);
            CHECK(!flag);
            MPI_Barrier(MPI_COMM_WORLD);
            MPI_Pready(2 * pair + 1, requests[0]);
            while (!flag)
                MPI_Parrived(requests[1], pair, &flag);
            CHECK(filled(in + 2 * pair * EACH, 2 * EACH, round + pair));
        }
        MPI_Waitall(2, requests, statuses);
        CHECK(statuses[1].MPI_SOURCE == from && statuses[1].MPI_TAG == 3);
        CHECK(count_of(&statuses[1], MPI_INT) == PARTS * EACH && in[PARTS * EACH] == -1);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

static void many_with_one_tag(int to, int from)
{
    int out[MANY], in[MANY];
    MPI_Request requests[2 * MANY];
    for (int i = 0; i < MANY; i++) {
        /* The first pair has no partitions at all. */
        MPI_Psend_init(&out[i], i > 0, 1, MPI_INT, to, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[i]);
        MPI_Precv_init(&in[i], i > 0, 1, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[MANY + i]);
    }
    MPI_Startall(2 * MANY, requests);
    for (int i = MANY - 1; i > 0; i--) {
        out[i] = i;
        MPI_Pready(0, requests[i]);
    }
    MPI_Waitall(2 * MANY, requests, MPI_STATUSES_IGNORE);
    for (int i = 1; i < MANY; i++)
        CHECK(in[i] == i);
    for (int i = 0; i < 2 * MANY; i++)
        MPI_Request_free(&requests[i]);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int partner = size_of(MPI_COMM_WORLD) - 1 - rank_in(MPI_COMM_WORLD);
    one_at_a_time(partner, partner);
    many_with_one_tag(partner, partner);
    MPI_Finalize();
    return 0;
}
