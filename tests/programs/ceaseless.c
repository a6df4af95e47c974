// ceaseless FOLDER: two ranks send each other checked bursts of messages, and put into each other's windows. Rank 0
// makes FOLDER/running after the first burst, and they end two bursts after FOLDER/stop has appeared. While
// FOLDER/pause is there, rank 1 stays outside MPI in the middle of a burst.
#include "check.h"

enum { BURST = 24, WINDOW = 1 << 15 };

static int count_at(int number) { return (1 << number * 5 % 18) - number % 2; }

static void burst(int first, int rank, MPI_Datatype every_other)
{
    int *out[BURST], *in[BURST];
    MPI_Request requests[2 * BURST];
    MPI_Status statuses[2 * BURST];
    for (int i = 0; i < BURST; i++) {
        int number = first + i, count = count_at(number), stride = number % 7 ? 1 : 2;
        out[i] = new_ints(count * stride), in[i] = new_ints(count);
        for (int at = 0; at < count; at++)
            out[i][at * stride] = pattern(number + rank, at);
        MPI_Irecv(in[i], count + 1, MPI_INT, 1 - rank, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[i]);
        (number % 5 ? MPI_Isend : MPI_Issend)(out[i], count, stride == 1 ? MPI_INT : every_other, 1 - rank, number,
                                              MPI_COMM_WORLD, &requests[BURST + i]);
    }
    MPI_Waitall(2 * BURST, requests, statuses);
    for (int i = 0; i < BURST; i++) {
        int number = first + i, count = count_at(number);
        CHECK(statuses[i].MPI_TAG == number && count_of(&statuses[i], MPI_INT) == count);
        CHECK(filled(in[i], count, number + 1 - rank));
        free(out[i]), free(in[i]);
    }
}

/* Rank 0 sends more than the sockets hold while rank 1 is away. */
static void flood(int rank)
{
    enum { MESSAGES = 300000 };
    if (rank == 1)
        while (access("pause", F_OK) == 0)
            usleep(10000);
    for (int i = 0, got; i < MESSAGES; i++)
        if (rank == 0)
            MPI_Send(&i, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(&got, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE), CHECK(got == i);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), *exposed = new_ints(WINDOW), *update = new_ints(WINDOW);
    MPI_Datatype every_other;
    MPI_Win window;
    CHECK(chdir(argv[1]) == 0);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &every_other);
    MPI_Type_commit(&every_other);
    MPI_Win_create(exposed, WINDOW * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int round = 0, left = 2; left > 0; round++) {
        burst(round * BURST, rank, every_other);
        fill(update, WINDOW, round + rank);
        MPI_Win_fence(0, window);
        MPI_Put(update, WINDOW, MPI_INT, 1 - rank, 0, WINDOW, MPI_INT, window);
        MPI_Win_fence(0, window);
        CHECK(filled(exposed, WINDOW, round + 1 - rank));
        if (rank == 0 && round == 0)
            fclose(fopen("running", "w"));
        int signs[2] = {access("stop", F_OK) == 0, access("pause", F_OK) == 0};
        MPI_Bcast(signs, 2, MPI_INT, 0, MPI_COMM_WORLD);
        left -= signs[0];
        if (signs[1])
            flood(rank);
    }
    MPI_Win_free(&window);
    MPI_Finalize();
    return 0;
}
