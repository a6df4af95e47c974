// faults FAULT: two ranks, of which rank 1 does something wrong.
#include "check.h"
#include <signal.h>

#define IS(name) (strcmp(argv[1], name) == 0)

static void abort_in_handler(MPI_Comm *comm, int *code, ...)
{
    (void)code;
    MPI_Abort(*comm, 42);
}

int main(int argc, char **argv)
{
    int words[2] = {0};
    if (IS("abort-before-init"))
        MPI_Abort(MPI_COMM_WORLD, 42);
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD);
    if (IS("truncate") && rank == 0)
        MPI_Send(words, 2, MPI_INT, 1, 0, MPI_COMM_WORLD);
    if (IS("truncate") && rank == 1)
        MPI_Recv(words, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (IS("leave-unmatched") && rank == 0)
        MPI_Send(words, 1, MPI_INT, 1, 77, MPI_COMM_WORLD);
    if (IS("deadlock"))
        MPI_Recv(words, 1, MPI_INT, 1 - rank, 77, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (IS("list-sockets") && rank == 0)
        CHECK(system("ss --no-header --all --tcp --udp") == 0);
    if (IS("die") && rank == 1)
        raise(SIGKILL);
    if (IS("crash") && rank == 1)
        *(volatile int *)8 = 0;
    if (IS("free-twice") && rank == 1) {
        void *volatile block = malloc(5000), *volatile neighbour = malloc(5000);
        free(block);
        free(block); /* again */
        free(neighbour);
    }
    if (IS("abort-in-handler") && rank == 1) {
        MPI_Errhandler handler;
        MPI_Comm_create_errhandler(abort_in_handler, &handler);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
        MPI_Send(words, -1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    if (IS("abort-after-finalize") && rank == 1)
        MPI_Abort(MPI_COMM_WORLD, 42);
    return 0;
}
