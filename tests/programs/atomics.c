// atomics USED: in a window with the hint acc_single_intrinsic, all ranks combine into the same words of rank 0, and
// none of it is lost. USED is what the window must then say of that hint.
#include "check.h"
#include <string.h>

enum { ROUNDS = 60 };

int main(int argc, char **argv)
{
    struct { long count, lock, guarded, most; double sum; int narrow; } *words;
    MPI_Info info;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), found, len = 8, narrow = 1;
    char used[8] = "false";
    words = calloc(1, sizeof *words);
    MPI_Info_create(&info);
    MPI_Info_set(info, "acc_single_intrinsic", "true");
    MPI_Win_create(words, sizeof *words, 8, info, MPI_COMM_WORLD, &window);
    MPI_Win_get_info(window, &info);
    MPI_Info_get_string(info, "acc_single_intrinsic", &len, used, &found);
    CHECK(strcmp(used, argv[1]) == 0);
    MPI_Win_lock_all(0, window);
    for (long round = 0, one = 1, zero = 0, last = -1, old; round < ROUNDS; round++) {
        long mine = round * size + rank;
        double half = 0.5;
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, 0, MPI_SUM, window);
        MPI_Accumulate(&mine, 1, MPI_LONG, 0, 3, 1, MPI_LONG, MPI_MAX, window);
        MPI_Accumulate(&half, 1, MPI_DOUBLE, 0, 4, 1, MPI_DOUBLE, MPI_SUM, window);
        MPI_Accumulate(&narrow, 1, MPI_INT, 0, 5, 1, MPI_INT, MPI_SUM, window);
        MPI_Win_flush(0, window);
        CHECK(old > last);
        last = old;
        do
            MPI_Compare_and_swap(&one, &zero, &old, MPI_LONG, 0, 1, window), MPI_Win_flush(0, window);
        while (old != 0);
        MPI_Get(&old, 1, MPI_LONG, 0, 2, 1, MPI_LONG, window), MPI_Win_flush(0, window);
        old++;
        MPI_Put(&old, 1, MPI_LONG, 0, 2, 1, MPI_LONG, window), MPI_Win_flush(0, window);
        MPI_Fetch_and_op(&zero, &old, MPI_LONG, 0, 1, MPI_REPLACE, window), MPI_Win_flush(0, window);
        CHECK(old == 1);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    long all = ROUNDS * size;
    CHECK(rank != 0 || (words->count == all && words->guarded == all && words->most == all - 1));
    CHECK(rank != 0 || (words->sum == all * 0.5 && words->narrow == all));
    MPI_Finalize();
    return 0;
}
