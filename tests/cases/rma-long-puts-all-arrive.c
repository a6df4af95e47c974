// ranks: 2 3
// Long puts that follow each other all arrive whole, and the end of their epoch waits for every one.
#include "check.h"

enum { PUTS = 6, EACH = 9000, SIZE = PUTS * EACH };

static void put_all(const int *values, int to, MPI_Win window)
{
    for (int i = 0; i < PUTS; i++) {
        // One short put lies between long ones.
        int first = i == 3 ? 5 : 0;
        MPI_Put(values + i * EACH, first, MPI_INT, to, i * EACH, first, MPI_INT, window);
        MPI_Put(values + i * EACH + first, EACH - first, MPI_INT, to, i * EACH + first, EACH - first, MPI_INT, window);
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), to = (rank + 1) % size;
    int *exposed = new_ints(SIZE), *values = new_ints(SIZE);
    MPI_Win window;
    MPI_Win_create(exposed, SIZE * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int round = 0; round < 4; round++) {
        fill(values, SIZE, round * size + to);
        if (round % 2) {
            MPI_Barrier(MPI_COMM_WORLD);
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, to, 0, window);
            put_all(values, to, window);
            MPI_Win_unlock(to, window);
            MPI_Barrier(MPI_COMM_WORLD);
        } else {
            MPI_Win_fence(0, window);
            put_all(values, to, window);
            MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        }
        CHECK(filled(exposed, SIZE, round * size + rank) && exposed[SIZE] == -1);
    }
    MPI_Win_free(&window);
    MPI_Finalize();
    return 0;
}
