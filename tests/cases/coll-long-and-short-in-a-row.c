// ranks: 2 3 5
// Collectives of all lengths follow each other while ranks drift apart, and none disturbs the one before it. A
// nonblocking allreduce also completes on the others while one rank is blocked in a receive.
#include "check.h"

enum { LONGEST = (2 << 20) + 3 };

static void check_sum(const int *sum, int count, int turn, int size)
{
    for (int i = 0; i < count; i++) {
        unsigned expected = 0;
        for (int rank = 0; rank < size; rank++)
            expected += pattern(turn + rank, i);
        CHECK((unsigned)sum[i] == expected);
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), counts[] = {1, 2, 28, 29, 600, 5001, 70001};
    int *mine = new_ints(LONGEST), *sum = new_ints(LONGEST + 1) + 1;
    for (int turn = 0; turn < 400; turn++) {
        int choice = pattern(turn, turn) >> 8, root = choice % size, in_place = choice / 5 % 2;
        int count = turn % 200 == 199 ? LONGEST : counts[choice / 10 % LEN(counts)];
        const void *send = in_place ? MPI_IN_PLACE : mine;
        MPI_Request request;
        fill(mine, count, turn + rank);
        fill(sum, count, turn + rank);
        sum[count] = -1;
        if (choice / 70 % 16 == rank)
            usleep(300);
        switch (count == LONGEST ? 0 : choice / 1120 % 4) {
        case 0:
            MPI_Allreduce(send, sum, count, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
            check_sum(sum, count, turn, size);
            break;
        case 1:
            MPI_Reduce(rank == root ? send : mine, sum, count, MPI_UNSIGNED, MPI_SUM, root, MPI_COMM_WORLD);
            check_sum(sum, rank == root ? count : 0, turn, size);
            break;
        case 2:
            MPI_Bcast(sum, count, MPI_INT, root, MPI_COMM_WORLD);
            CHECK(filled(sum, count, turn + root));
            break;
        default:
            MPI_Iallreduce(send, sum, count, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD, &request);
            if (rank == root)
                MPI_Recv(NULL, 0, MPI_INT, (root + 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            if (rank == (root + 1) % size)
                MPI_Send(NULL, 0, MPI_INT, root, 0, MPI_COMM_WORLD);
            check_sum(sum, count, turn, size);
            MPI_Barrier(MPI_COMM_WORLD);
        }
        CHECK(sum[-1] == -1 && sum[count] == -1);
    }
    MPI_Finalize();
    return 0;
}
