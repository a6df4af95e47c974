// ranks: 1 3
// MPI_Win_shared_query with MPI_PROC_NULL answers for the lowest rank that has memory, on every kind of window. Where
// that memory cannot be reached it gives a size of zero, and never the part of some other rank.
#include "check.h"

static void check_first(MPI_Win *win, int first)
{
    MPI_Aint size, named_size;
    int unit;
    void *base, *named_base;
    MPI_Win_shared_query(*win, MPI_PROC_NULL, &size, &unit, &base);
    MPI_Win_shared_query(*win, first, &named_size, &unit, &named_base);
    CHECK(size == named_size && base == named_base);
    CHECK(size == 10 + first || (size == 0 && rank_in(MPI_COMM_WORLD) != first));
    MPI_Win_free(win);
}

int main(int argc, char **argv)
{
    char memory[64], *base;
    MPI_Win win;
    MPI_Comm host;
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), first = size_of(MPI_COMM_WORLD) / 2, size = rank < first ? 0 : 10 + rank;
    MPI_Win_create(memory, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    check_first(&win, first);
    MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    check_first(&win, first);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    if (size_of(host) == size_of(MPI_COMM_WORLD)) {
        MPI_Win_allocate_shared(size, 1, MPI_INFO_NULL, host, &base, &win);
        check_first(&win, first);
    }
    MPI_Finalize();
    return 0;
}
