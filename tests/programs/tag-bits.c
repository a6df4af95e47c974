/* Prints MPI_TAG_UB and how many communicators can be made, up to 100,000. Both limits must be errors, and no more. */
#include "check.h"

enum { MOST = 100000 };

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int rank = rank_in(MPI_COMM_WORLD), other = rank ^ 1, *highest, flag, got, count = 0, code = MPI_SUCCESS;
    MPI_Status status;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &highest, &flag);
    static MPI_Comm comms[MOST];
    while (count < MOST && (code = MPI_Comm_dup(MPI_COMM_WORLD, &comms[count])) == MPI_SUCCESS)
        count++;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, text, &flag);
    OK(MPI_Sendrecv(&rank, 1, MPI_INT, other, *highest, &got, 1, MPI_INT, other, MPI_ANY_TAG, comms[count - 1], &status));
    CHECK(got == other && status.MPI_TAG == *highest);
    CHECK(class_of(MPI_Send(&rank, 1, MPI_INT, other, *highest + 1, MPI_COMM_WORLD)) == MPI_ERR_TAG);
    MPI_Comm_free(&comms[0]);
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comms[0]));
    OK(MPI_Barrier(comms[0]));
    if (rank == 0)
        printf("%d %d %s\n", *highest, count, text);
    return MPI_Finalize();
}
