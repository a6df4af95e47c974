// ranks: 2 4
/* Named and wildcard receives, probes and truncation at every size keep each sender's order, and lose or double nothing. */
#include "check.h"

static const int lengths[] = {0, 1, 11, 600, 1025, 4097, 20000, 262145, 300000};
enum { LONGEST = 300000, ROUNDS = 6 };

static void receive(int from, int serial, int n, int *in, MPI_Datatype strided, int is_alone)
{
    MPI_Status status;
    MPI_Message message;
    int source = is_alone && serial % 2 ? MPI_ANY_SOURCE : from, tag = serial % 3 ? serial : MPI_ANY_TAG;
    switch (serial % 5) {
    case 0:
        in[n / 2] = -1;
        CHECK(class_of(MPI_Recv(in, n / 2, MPI_INT, source, tag, MPI_COMM_WORLD, &status)) == (n ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
        CHECK(in[n / 2] == -1 && status.MPI_TAG == serial);
        return;
    case 1:
        OK(MPI_Recv(in, n, strided, source, tag, MPI_COMM_WORLD, &status));
        for (int i = 0; i < n; i++)
            in[i] = in[2 * i];
        break;
    case 2:
        OK(MPI_Mprobe(source, tag, MPI_COMM_WORLD, &message, &status));
        OK(MPI_Mrecv(in, LONGEST, MPI_INT, &message, &status));
        break;
    case 3:
        OK(MPI_Probe(source, tag, MPI_COMM_WORLD, &status));
        CHECK(count_of(&status, MPI_INT) == n);
        /* fall through */
    default:
        OK(MPI_Recv(in, LONGEST, MPI_INT, source, tag, MPI_COMM_WORLD, &status));
    }
    CHECK(status.MPI_SOURCE == from && status.MPI_TAG == serial && count_of(&status, MPI_INT) == n && filled(in, n, from));
}

/* Wildcard and named receives are posted in turns, before any message is sent. */
static void mixed(int rank, int size)
{
    enum { EACH = 200 };
    int count = EACH * (size - 1), *in = new_ints(2 * count), *next = calloc(size, sizeof *next), flag;
    MPI_Request *requests = malloc(2 * count * sizeof *requests), spare;
    MPI_Status status;
    for (int i = 0; rank == 0 && i < count; i++) {
        MPI_Irecv(&in[2 * i], 1, MPI_INT, 1 + i % (size - 1), 1, MPI_COMM_WORLD, &requests[2 * i]);
        MPI_Irecv(&in[2 * i + 1], 1, MPI_INT, MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, &requests[2 * i + 1]);
    }
    MPI_Irecv(&flag, 1, MPI_INT, (rank + 1) % size, 3, MPI_COMM_WORLD, &spare);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; rank != 0 && i < 2 * EACH; i++)
        MPI_Send((int[]){i / 2}, 1, MPI_INT, 0, 1 + i % 2, MPI_COMM_WORLD);
    for (int i = 0; rank == 0 && i < 2 * count; i++) {
        OK(MPI_Wait(&requests[i], &status));
        CHECK(in[i] == (i % 2 ? next[status.MPI_SOURCE]++ : i / 2 / (size - 1)));
    }
    MPI_Cancel(&spare);
    MPI_Wait(&spare, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(flag);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), *out = new_ints(LONGEST), *in = new_ints(2 * LONGEST);
    MPI_Datatype strided;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &strided);
    MPI_Type_commit(&strided);
    fill(out, LONGEST, rank);
    MPI_Request requests[ROUNDS * LEN(lengths)];
    for (int serial = 0; rank != 0 && serial < LEN(requests); serial++)
        (serial % 7 ? MPI_Isend : MPI_Issend)(out, lengths[serial % LEN(lengths)], MPI_INT, 0, serial, MPI_COMM_WORLD, &requests[serial]);
    for (int from = 1; rank == 0 && from < size; from++)
        for (int serial = 0; serial < LEN(requests); serial++)
            receive(from, serial, lengths[serial % LEN(lengths)], in, strided, from == size - 1);
    if (rank != 0)
        OK(MPI_Waitall(LEN(requests), requests, MPI_STATUSES_IGNORE));
    MPI_Barrier(MPI_COMM_WORLD);
    mixed(rank, size);
    return MPI_Finalize();
}
