// Rank 0 puts to a rank that only waits, and so falls asleep. If each put waited for a nap, this would time out.
#include "check.h"

enum { N = 200000, FLUSHED = 1000 };

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), *from = new_ints(N), *memory = new_ints(N);
    MPI_Win win;
    fill(from, N, 7);
    MPI_Win_create(memory, N * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        for (int i = 0; i < N; i++) {
            MPI_Put(&from[i], 1, MPI_INT, 1, i, 1, MPI_INT, win);
            if (i < FLUSHED)
                MPI_Win_flush(1, win);
        }
        MPI_Win_unlock(1, win);
    }
    MPI_Win_free(&win);
    CHECK(rank == 0 || filled(memory, N, 7));
    MPI_Finalize();
    return 0;
}
