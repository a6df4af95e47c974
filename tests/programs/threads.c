// threads SECONDS: four threads in each rank mix sends, collectives and accumulates, and check the results.
#include "check.h"
#include <pthread.h>

enum { THREADS = 4, MOST = 40000 };

static MPI_Comm comms[THREADS];
static MPI_Win win;
static double end;
static long rounds[THREADS];

static void *work(void *argument)
{
    int thread = (int)(long)argument, rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    int before = (rank + size - 1) % size, *out = new_ints(MOST), *in = new_ints(MOST);
    for (int round = 0, going = 1; going; round++) {
        int count = round % 3 ? round % 50 : MOST, totals[2] = {MPI_Wtime() < end, round + rank};
        long one = 1;
        fill(out, count, round + rank + thread);
        MPI_Sendrecv(out, count, MPI_INT, (rank + 1) % size, thread, in, count, MPI_INT, before, thread,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(filled(in, count, round + before + thread));
        MPI_Accumulate(&one, 1, MPI_LONG, (rank + round) % size, 0, 1, MPI_LONG, MPI_SUM, win);
        MPI_Win_flush((rank + round) % size, win);
        MPI_Request request = MPI_REQUEST_NULL;
        if (round % 2)
            MPI_Iallreduce(MPI_IN_PLACE, totals, 2, MPI_INT, MPI_SUM, comms[thread], &request);
        else
            MPI_Allreduce(MPI_IN_PLACE, totals, 2, MPI_INT, MPI_SUM, comms[thread]);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(totals[1] == round * size + size * (size - 1) / 2);
        going = totals[0] == size;
        rounds[thread]++;
    }
    return NULL;
}

int main(int argc, char **argv)
{
    int provided;
    long counter = 0, expected = 0;
    pthread_t threads[THREADS];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    CHECK(provided == MPI_THREAD_MULTIPLE);
    MPI_Win_create(&counter, sizeof counter, sizeof counter, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_lock_all(0, win);
    end = MPI_Wtime() + atoi(argv[1]);
    for (int thread = 0; thread < THREADS; thread++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[thread]);
    for (long thread = 0; thread < THREADS; thread++)
        pthread_create(&threads[thread], NULL, work, (void *)thread);
    for (int thread = 0; thread < THREADS; thread++) {
        pthread_join(threads[thread], NULL);
        expected += rounds[thread];
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    CHECK(counter == expected);
    MPI_Finalize();
    return 0;
}
