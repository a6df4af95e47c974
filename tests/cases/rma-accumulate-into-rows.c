// ranks: 2
// An accumulate into long or short rows changes those and not the gaps between them, in mapped and in served memory.
#include "check.h"

enum { ROWS = 9, STRIDE = 100, SIZE = ROWS * STRIDE };

static void add_rows(MPI_Win window, int *exposed, int width)
{
    int *operand = new_ints(SIZE);
    MPI_Datatype rows;
    MPI_Type_vector(ROWS, width, STRIDE, MPI_INT, &rows);
    MPI_Type_commit(&rows);
    for (int i = 0; i < SIZE; i++)
        exposed[i] = i, operand[i] = 1000 * (i + 1);
    MPI_Win_fence(0, window);
    MPI_Accumulate(operand, ROWS * width, MPI_INT, 1 - rank_in(MPI_COMM_WORLD), 0, 1, rows, MPI_SUM, window);
    MPI_Win_fence(0, window);
    for (int i = 0; i < SIZE; i++)
        CHECK(exposed[i] == i + (i % STRIDE < width ? operand[i / STRIDE * width + i % STRIDE] : 0));
    MPI_Type_free(&rows);
    free(operand);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int *exposed[2] = {new_ints(SIZE)};
    MPI_Win windows[2];
    MPI_Win_create(exposed[0], SIZE * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &windows[0]);
    MPI_Win_allocate(SIZE * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &exposed[1], &windows[1]);
    for (int i = 0; i < 2; i++) {
        for (int width = 1; width < STRIDE; width += 15)
            add_rows(windows[i], exposed[i], width);
        MPI_Win_free(&windows[i]);
    }
    MPI_Finalize();
    return 0;
}
