// ranks: 2
/* When a barrier meets an allreduce, both ranks hear of both calls, whichever comes first. */
#include "check.h"
#include <ctype.h>

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int round = 0; round < 12; round++) {
        int rank = rank_in(MPI_COMM_WORLD), sum, len;
        char text[MPI_MAX_ERROR_STRING];
        usleep(rank == round % 2 ? 5000 : 0);
        int code = rank ? MPI_Barrier(MPI_COMM_WORLD) : MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        CHECK(code != MPI_SUCCESS);
        MPI_Error_string(code, text, &len);
        for (int i = 0; i < len; i++)
            text[i] = tolower(text[i]);
        CHECK(strstr(text, rank ? "allreduce" : "barrier"));
    }
    OK(MPI_Barrier(MPI_COMM_WORLD));
    return MPI_Finalize();
}
