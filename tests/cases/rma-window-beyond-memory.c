// ranks: 1 2
/* An allocated window of 32 TiB is refused on every rank, even if only one asks for it. */
#include "check.h"

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Aint size = rank_in(MPI_COMM_WORLD) == 0 ? (MPI_Aint)1 << 45 : 8;
    MPI_Win win;
    void *base;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win)) == MPI_ERR_NO_MEM);
    MPI_Comm host;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    size = rank_in(host) == 0 ? (MPI_Aint)1 << 45 : 8;
    CHECK(class_of(MPI_Win_allocate_shared(size, 1, MPI_INFO_NULL, host, &base, &win)) == MPI_ERR_NO_MEM);
    OK(MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win));
    OK(MPI_Win_free(&win));
    return MPI_Finalize();
}
