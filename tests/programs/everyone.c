// everyone: checked all-to-all exchanges, of blocks from small ones to those that take a rendezvous.
#include "check.h"

int main(int argc, char **argv)
{
    static const int counts[] = {1, 60, 1, 2000, 1, 5000, 1};
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    for (int round = 0; round < LEN(counts); round++) {
        int count = counts[round], *out = new_ints(size * count), *in = new_ints(size * count);
        for (int to = 0; to < size; to++)
            fill(out + to * count, count, (round * size + rank) * size + to);
        MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
        for (int from = 0; from < size; from++)
            CHECK(filled(in + from * count, count, (round * size + from) * size + rank));
        free(out), free(in);
    }
    MPI_Finalize();
    return 0;
}
