/* Heat spreads along a rod that is cut among the ranks. Each step, neighbours exchange the cells at their ends. */

#include <mpi.h>
#include <stdio.h>

enum { CELLS = 16, STEPS = 500 };

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int left = rank > 0 ? rank - 1 : MPI_PROC_NULL, right = rank < size - 1 ? rank + 1 : MPI_PROC_NULL;

    double cells[CELLS], old[CELLS + 2], heat = 0;
    for (int at = 0; at < CELLS; at++)
        cells[at] = rank == 0;
    for (int step = 0; step < STEPS; step++) {
        /* At an end of the rod nothing arrives, and the halo keeps the value of the cell beside it. */
        old[0] = cells[0];
        old[CELLS + 1] = cells[CELLS - 1];
        MPI_Request requests[4];
        MPI_Irecv(&old[0], 1, MPI_DOUBLE, left, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(&old[CELLS + 1], 1, MPI_DOUBLE, right, 0, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend(&cells[0], 1, MPI_DOUBLE, left, 0, MPI_COMM_WORLD, &requests[2]);
        MPI_Isend(&cells[CELLS - 1], 1, MPI_DOUBLE, right, 0, MPI_COMM_WORLD, &requests[3]);
        for (int at = 0; at < CELLS; at++)
            old[at + 1] = cells[at];
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        for (int at = 0; at < CELLS; at++)
            cells[at] = (old[at] + 2 * old[at + 1] + old[at + 2]) / 4;
    }

    for (int at = 0; at < CELLS; at++)
        heat += cells[at];
    MPI_Allreduce(MPI_IN_PLACE, &heat, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("the rod still holds %f units of heat\n", heat);
    MPI_Finalize();
    return heat < CELLS - 1e-9 || heat > CELLS + 1e-9;
}
