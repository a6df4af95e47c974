// transpose: checked alltoalls with blocks of 4 bytes to 1 MiB, enough of them for the ranks to set up a shared area.
#include "check.h"

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    for (int count = 1; count <= 1 << 18; count *= 2) {
        int *out = new_ints(size * count), *in = new_ints(size * count);
        for (int peer = 0; peer < size; peer++)
            fill(out + peer * count, count, rank * size + peer);
        MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
        for (int peer = 0; peer < size; peer++)
            CHECK(filled(in + peer * count, count, peer * size + rank));
        free(out);
        free(in);
    }
    MPI_Finalize();
    return 0;
}
