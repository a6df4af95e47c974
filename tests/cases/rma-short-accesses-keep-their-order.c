// ranks: 2 3
// Thousands of short accesses in one active epoch all arrive, and accumulates keep their order among long and answered ones.
#include "check.h"

enum { SHORT = 3000, LONG = 2000, CELL = SHORT, SIZE = SHORT + LONG };

static void access_all(int to, int round, MPI_Win window, int *values, int *seen)
{
    for (int i = 0; i < SHORT; i++) {
        values[i] = round * SHORT + i;
        MPI_Put(&values[i], 1, MPI_INT, to, i, 1, MPI_INT, window);
        MPI_Accumulate(&values[i], 1, MPI_INT, to, CELL, 1, MPI_INT, MPI_REPLACE, window);
        if (i % 1000 == 500)
            MPI_Fetch_and_op(NULL, &seen[i / 1000], MPI_INT, to, CELL, MPI_NO_OP, window);
        if (i == 1700)
            MPI_Accumulate(values + SHORT, LONG, MPI_INT, to, CELL, LONG, MPI_INT, MPI_REPLACE, window);
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), seen[SHORT / 1000];
    int *exposed = new_ints(SIZE), *values = new_ints(SIZE);
    MPI_Win window;
    MPI_Group all;
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Win_create(exposed, SIZE * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int round = 0; round < 4; round++) {
        for (int i = SHORT; i < SIZE; i++)
            values[i] = -round - i;
        if (round % 2) {
            MPI_Win_post(all, 0, window);
            MPI_Win_start(all, 0, window);
            access_all((rank + 1) % size, round, window, values, seen);
            MPI_Win_complete(window);
            MPI_Win_wait(window);
        } else {
            MPI_Win_fence(0, window);
            access_all((rank + 1) % size, round, window, values, seen);
            MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        }
        for (int i = 0; i < SIZE; i++)
            CHECK(exposed[i] == (i == CELL ? values[SHORT - 1] : values[i]));
        for (int i = 0; i < SHORT / 1000; i++)
            CHECK(seen[i] == values[i * 1000 + 500]);
    }
    MPI_Group_free(&all);
    MPI_Win_free(&window);
    MPI_Finalize();
    return 0;
}
