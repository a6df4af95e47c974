// ranks: 2
/* A type that is nested 30,000 deep serves a put and a message, and can be freed. */
#include "check.h"

enum { LINKS = 30000 };

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), *data = new_ints(LINKS), *memory = new_ints(2 * LINKS);
    MPI_Datatype type, longer;
    MPI_Win win;
    MPI_Type_contiguous(1, MPI_INT, &type);
    for (int i = 1; i < LINKS; i++, type = longer) {
        MPI_Aint places[] = {0, 2 * i * sizeof(int)};
        MPI_Type_create_struct(2, (int[]){1, 1}, places, (MPI_Datatype[]){type, MPI_INT}, &longer);
        MPI_Type_free(&type);
    }
    MPI_Type_commit(&type);
    fill(data, LINKS, rank);
    MPI_Win_create(memory, 2 * LINKS * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put(data, LINKS, MPI_INT, 1 - rank, 0, 1, type, win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < LINKS; i++)
        CHECK(memory[2 * i] == pattern(1 - rank, i) && memory[2 * i + 1] == -1);
    memset(data, 0, LINKS * sizeof(int));
    MPI_Sendrecv(memory, 1, type, 1 - rank, 0, data, LINKS, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(filled(data, LINKS, rank));
    MPI_Win_free(&win);
    MPI_Type_free(&type);
    return MPI_Finalize();
}
