// ranks: 1 2 5
// MPI_BOTTOM with a datatype of absolute addresses serves as a buffer in messages, collectives, reductions, windows,
// files and packing, on an intercommunicator too. The special pointers are their own addresses.
#include "check.h"

static int one, other;

static MPI_Datatype both(int *first, int *second)
{
    MPI_Aint places[2];
    MPI_Datatype type;
    MPI_Get_address(first, &places[0]);
    MPI_Get_address(second, &places[1]);
    MPI_Type_create_hindexed_block(2, 1, places, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

/* The buffers are where the library has put them, shifted so that the datatype's addresses apply. */
static void add(void *in, void *inout, int *count, MPI_Datatype *type)
{
    CHECK(*count == 1);
    MPI_Aint places[] = {(MPI_Aint)&one, (MPI_Aint)&other};
    for (int i = 0; i < LEN(places); i++)
        *(int *)((MPI_Aint)inout + places[i]) += *(int *)((MPI_Aint)in + places[i]);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm world = MPI_COMM_WORLD;
    int rank = rank_in(world), size = size_of(world), next = (rank + 1) % size, before = (rank + size - 1) % size;
    int *all = new_ints(2 * size), position = 0;
    MPI_Datatype type = both(&one, &other);
    void *special[] = {MPI_BOTTOM, MPI_IN_PLACE, MPI_BUFFER_AUTOMATIC};
    for (int i = 0; i < LEN(special); i++) {
        MPI_Aint address;
        MPI_Get_address(special[i], &address);
        CHECK(address == (MPI_Aint)special[i]);
    }
    MPI_Op sum;
    MPI_Op_create(add, 0, &sum);

    /* Often enough for the communicator to get its shared memory. */
    for (int round = 0; round < 4; round++) {
        one = rank, other = -rank;
        MPI_Sendrecv_replace(MPI_BOTTOM, 1, type, next, 0, before, 0, world, MPI_STATUS_IGNORE);
        CHECK(one == before && other == -before);
        MPI_Allgather(MPI_BOTTOM, 1, type, all, 2, MPI_INT, world);
        CHECK(all[2 * next] == rank && all[2 * next + 1] == -rank);
        MPI_Bcast(MPI_BOTTOM, 1, type, 0, world);
        CHECK(one == size - 1 && other == 1 - size);
        MPI_Scatter(all, 2, MPI_INT, MPI_BOTTOM, 1, type, size - 1, world);
        CHECK(one == before && other == -before);
        MPI_Allreduce(MPI_IN_PLACE, MPI_BOTTOM, 1, type, sum, world);
        CHECK(one == size * (size - 1) / 2 && other == -one);
        one = 1, other = 2;
        MPI_Scan(MPI_IN_PLACE, MPI_BOTTOM, 1, type, sum, world);
        CHECK(one == rank + 1 && other == 2 * one);
        one = 1, other = 2;
        MPI_Reduce(rank == 0 ? MPI_IN_PLACE : MPI_BOTTOM, MPI_BOTTOM, 1, type, sum, 0, world);
        CHECK(one == (rank == 0 ? size : 1) && other == 2 * one);
    }

    if (size > 1) {
        MPI_Comm half, inter;
        MPI_Comm_split(world, rank % 2, 0, &half);
        MPI_Intercomm_create(half, 0, world, 1 - rank % 2, 0, &inter);
        one = 1, other = 2;
        MPI_Reduce(MPI_BOTTOM, MPI_BOTTOM, 1, type, sum, rank % 2 == 0 ? 0 : rank == 1 ? MPI_ROOT : MPI_PROC_NULL, inter);
        CHECK(one == (rank == 1 ? (size + 1) / 2 : 1) && other == 2 * one);
    }

    MPI_Win win;
    MPI_Win_create(all, 2 * sizeof(int), sizeof(int), MPI_INFO_NULL, world, &win);
    one = rank, other = 7;
    MPI_Win_fence(0, win);
    MPI_Put(MPI_BOTTOM, 1, type, next, 0, 2, MPI_INT, win);
    MPI_Win_fence(0, win);
    MPI_Accumulate(MPI_BOTTOM, 1, type, next, 0, 2, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    MPI_Get(MPI_BOTTOM, 1, type, next, 0, 2, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK(one == 2 * rank && other == 14);
    MPI_Win_free(&win);

    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    OK(MPI_File_open(world, scratch_path(), mode, MPI_INFO_NULL, &file));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "external32", MPI_INFO_NULL));
    OK(MPI_File_write_ordered(file, MPI_BOTTOM, 1, type, MPI_STATUS_IGNORE));
    OK(MPI_File_sync(file));
    OK(MPI_File_read_at_all(file, 2 * next, MPI_BOTTOM, 1, type, MPI_STATUS_IGNORE));
    CHECK(one == 2 * next && other == 14);
    OK(MPI_File_close(&file));

    MPI_Pack(MPI_BOTTOM, 1, type, all, 2 * sizeof(int), &position, world);
    CHECK(all[0] == one && all[1] == other);
    MPI_Finalize();
    return 0;
}
