// Makes the mistake that its argument names, on two ranks. The lines that the check must name end in that name.
#include "check.h"

static int rank, peer, ints[4], more[4];
static double reals[4];
static MPI_Request requests[2];
#define WORLD MPI_COMM_WORLD
#define NONE MPI_STATUS_IGNORE

static void collectives(const char *name)
{
    if (!strcmp(name, "order") && rank == 0) {
        MPI_Bcast(ints, 1, MPI_INT, 0, WORLD); // order
        MPI_Barrier(WORLD);
    } else if (!strcmp(name, "order")) {
        MPI_Barrier(WORLD); // order
        MPI_Bcast(ints, 1, MPI_INT, 0, WORLD);
    } else if (!strcmp(name, "root") && rank == 0) {
        MPI_Bcast(ints, 1, MPI_INT, 0, WORLD); // root
    } else if (!strcmp(name, "root")) {
        MPI_Bcast(ints, 1, MPI_INT, 1, WORLD); // root
    } else if (!strcmp(name, "operation") && rank == 0) {
        MPI_Allreduce(ints, more, 1, MPI_INT, MPI_SUM, WORLD); // operation
    } else if (!strcmp(name, "operation")) {
        MPI_Allreduce(ints, more, 1, MPI_INT, MPI_MAX, WORLD); // operation
    } else if (!strcmp(name, "blocks") && rank == 0) {
        MPI_Gatherv(ints, 2, MPI_INT, more, (int[]){2, 2}, (int[]){0, 2}, MPI_INT, 0, WORLD); // blocks
    } else if (!strcmp(name, "blocks")) {
        MPI_Gatherv(reals, 1, MPI_DOUBLE, NULL, NULL, NULL, MPI_INT, 0, WORLD); // blocks
    }
}

static void messages(const char *name)
{
    if (!strcmp(name, "signature") && rank == 0) {
        MPI_Send(ints, 1, MPI_INT, 1, 0, WORLD);
        MPI_Send(reals, 2, MPI_DOUBLE, 1, 0, WORLD); // signature
    } else if (!strcmp(name, "signature")) {
        MPI_Irecv(ints, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, requests);
        MPI_Recv(more, 4, MPI_INT, 0, 0, WORLD, NONE); // signature
        MPI_Wait(requests, NONE);
    } else if (!strcmp(name, "changed")) {
        MPI_Irecv(more, 1, MPI_INT, peer, 0, WORLD, requests + 1);
        MPI_Isend(ints, 1, MPI_INT, peer, 0, WORLD, requests); // changed
        ints[0]++;
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); // changed
    } else if (!strcmp(name, "shared")) {
        MPI_Irecv(ints, 2, MPI_INT, peer, 0, WORLD, requests); // shared
        MPI_Send(ints + 1, 2, MPI_INT, peer, 0, WORLD); // shared
        MPI_Wait(requests, NONE);
    } else if (!strcmp(name, "buffered") && rank == 0) {
        MPI_Send(ints, 1, MPI_INT, 1, 0, WORLD); // buffered
        MPI_Recv(more, 1, MPI_INT, 1, 0, WORLD, NONE);
    } else if (!strcmp(name, "buffered")) {
        MPI_Isend(ints, 1, MPI_INT, 0, 0, WORLD, requests);
        MPI_Wait(requests, NONE); // buffered
        MPI_Recv(more, 1, MPI_INT, 0, 0, WORLD, NONE);
    } else if (!strcmp(name, "deadlock") && rank == 0) {
        MPI_Recv(ints, 1, MPI_INT, 1, 0, WORLD, NONE); // deadlock
    } else if (!strcmp(name, "deadlock")) {
        MPI_Probe(0, 5, WORLD, NONE); // deadlock
    } else if (!strcmp(name, "request") && rank == 0) {
        MPI_Irecv(ints, 1, MPI_INT, 1, 0, WORLD, requests); // request
    } else if (!strcmp(name, "message") && rank == 0) {
        MPI_Send(ints, 1, MPI_INT, 1, 9, WORLD); // message
    } else if (!strcmp(name, "leak")) {
        MPI_Datatype pair;
        MPI_Type_contiguous(2, MPI_INT, &pair); // leak
    }
}

static void windows(const char *name)
{
    MPI_Win window;
    MPI_Win_create(more, sizeof more, sizeof(int), MPI_INFO_NULL, WORLD, &window);
    if (!strcmp(name, "epoch"))
        MPI_Put(ints, 1, MPI_INT, peer, 0, 1, MPI_INT, window); // epoch
    MPI_Win_fence(0, window);
    if (!strcmp(name, "conflict") && rank == 0)
        MPI_Put(ints, 2, MPI_INT, 1, 0, 2, MPI_INT, window); // conflict
    else if (!strcmp(name, "conflict"))
        MPI_Get(ints, 1, MPI_INT, 1, 1, 1, MPI_INT, window); // conflict
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    rank = rank_in(WORLD), peer = 1 - rank;
    collectives(argv[1]);
    messages(argv[1]);
    windows(argv[1]);
    return MPI_Finalize(); // request message
}
