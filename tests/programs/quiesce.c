// quiesce SEED: ranks trade messages of all sizes while a nonblocking collective and accumulates are under way, and
// rank 0 prints a digest of all results. Unless SEED is 0, they call MPIX_Quiesce at random points on the way.
#include "check.h"

enum { STEPS = 40, BURST = 6 };

static unsigned dice;

static int quiesce_by_chance(void)
{
    if (dice == 0 || (dice = dice * 1103515245u + 12345u) >> 30 != 0)
        return 0;
    MPIX_Quiesce(MPI_COMM_WORLD);
    return 1;
}

static int count_at(int step, int message) { return 1 << (step * 7 + message * 5) % 19; }

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), *counter;
    unsigned long digest = 0;
    MPI_Win window;
    dice = atoi(argv[1]);
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &counter, &window);
    *counter = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, window);
    for (int step = 0; step < STEPS; step++) {
        int to = (rank + 1 + step) % size, from = (rank + STEPS * size - 1 - step) % size, one = 1;
        int *out[BURST], *in[BURST];
        double term = 1.0 / (rank + step + 3), sum;
        MPI_Request requests[2 * BURST + 1];
        MPI_Iallreduce(&term, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &requests[2 * BURST]);
        MPI_Accumulate(&one, 1, MPI_INT, to, 0, 1, MPI_INT, MPI_SUM, window);
        for (int i = 0; i < BURST; i++) {
            int count = count_at(step, i);
            out[i] = new_ints(count), in[i] = new_ints(count);
            fill(out[i], count, rank + step + i);
            MPI_Isend(out[i], count, MPI_INT, to, i, MPI_COMM_WORLD, &requests[i]);
            if (i < BURST / 2)
                MPI_Irecv(in[i], count, MPI_INT, from, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[BURST + i]);
        }
        if (quiesce_by_chance()) {
            /* With no further call, all that could arrive has. */
            for (int i = 0; i < BURST / 2; i++)
                CHECK(filled(in[i], count_at(step, i), from + step + i));
            CHECK(*counter >= step + 1);
        }
        for (int i = BURST / 2; i < BURST; i++) {
            MPI_Irecv(in[i], count_at(step, i), MPI_INT, from, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[BURST + i]);
            quiesce_by_chance();
        }
        MPI_Waitall(LEN(requests), requests, MPI_STATUSES_IGNORE);
        MPI_Win_flush_all(window);
        for (int i = 0; i < BURST; i++) {
            for (int at = 0; at < count_at(step, i); at++)
                digest = digest * 31 + in[i][at];
            free(out[i]), free(in[i]);
        }
        unsigned long bits;
        memcpy(&bits, &sum, sizeof bits);
        digest = digest * 31 + bits;
    }
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
    digest += *counter;
    MPI_Reduce(rank ? &digest : MPI_IN_PLACE, &digest, 1, MPI_UNSIGNED_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%lx\n", digest);
    MPI_Win_free(&window);
    MPI_Finalize();
    return 0;
}
