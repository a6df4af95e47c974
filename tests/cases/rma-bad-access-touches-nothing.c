// ranks: 2
// An access outside a window, outside its attached memory or outside an epoch is an error, and changes no byte.
#include "check.h"

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int peer = 1 - rank_in(MPI_COMM_WORLD), memory[8] = {0}, ones[4] = {1, 1, 1, 1};
    MPI_Aint mine, theirs;
    MPI_Win win;
    MPI_Win_create(memory, 4 * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Put(ones, 1, MPI_INT, peer, 0, 1, MPI_INT, win)) == MPI_ERR_RMA_SYNC);
    OK(MPI_Win_lock_all(0, win));
    CHECK(class_of(MPI_Put(ones, 4, MPI_INT, peer, 1, 4, MPI_INT, win)) == MPI_ERR_RMA_RANGE);
    OK(MPI_Win_unlock_all(win));
    OK(MPI_Win_free(&win));

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    OK(MPI_Win_attach(win, memory, 2 * sizeof(int)));
    MPI_Get_address(memory, &mine);
    MPI_Sendrecv(&mine, 1, MPI_AINT, peer, 0, &theirs, 1, MPI_AINT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    OK(MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, win));
    OK(MPI_Put(ones, 4, MPI_INT, peer, theirs, 4, MPI_INT, win));
    CHECK(class_of(MPI_Win_unlock(peer, win)) == MPI_ERR_RMA_RANGE);
    OK(MPI_Win_free(&win));
    for (int i = 0; i < LEN(memory); i++)
        CHECK(memory[i] == 0);
    MPI_Finalize();
    return 0;
}
