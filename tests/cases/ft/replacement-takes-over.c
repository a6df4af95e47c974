/* A rank dies, the others spawn a replacement, and then that dies too. So does the first that is spawned for it, at once. */
#include "ft.h"

static MPI_Comm with_replacement(MPI_Comm broken, char *program, char *role)
{
    MPI_Comm survivors, children, whole;
    OK(MPIX_Comm_shrink(broken, &survivors));
    CHECK(size_of(survivors) == 5);
    if (!strcmp(role, "last")) {
        int code = MPI_Comm_spawn(program, (char *[]){"stillborn", NULL}, 2, MPI_INFO_NULL, 0, survivors, &children, MPI_ERRCODES_IGNORE);
        CHECK(class_of(code) == MPIX_ERR_PROC_FAILED);
    }
    OK(MPI_Comm_spawn(program, (char *[]){role, NULL}, 1, MPI_INFO_NULL, 0, survivors, &children, MPI_ERRCODES_IGNORE));
    OK(MPI_Intercomm_merge(children, 0, &whole));
    return whole;
}

/* Says whether so many sums have worked. */
static int sums(MPI_Comm comm, int victim, long count)
{
    int fine = 1, one = 1, sum;
    OK(MPI_Barrier(comm));
    if (rank_in(comm) == victim)
        die_in(20000 + rand() % 30000);
    while (fine && count--) {
        fine = worked(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm));
        CHECK(!fine || sum == 6);
    }
    return worked(MPIX_Comm_agree(comm, &fine)) && fine;
}

int main(int argc, char **argv)
{
    if (!strcmp(argv[1], "stillborn") && !strcmp(getenv("PMI_RANK"), "1"))
        raise(SIGKILL);
    MPI_Init(&argc, &argv);
    MPI_Comm comm = MPI_COMM_WORLD, parent;
    MPI_Comm_get_parent(&parent);
    srand(atoi(argv[1]));
    MPI_Comm_set_errhandler(parent == MPI_COMM_NULL ? comm : parent, MPI_ERRORS_RETURN);
    if (parent == MPI_COMM_NULL) {
        CHECK(!sums(comm, rand() % 6, -1));
        comm = with_replacement(comm, argv[0], "doomed");
    } else {
        OK(MPI_Intercomm_merge(parent, 1, &comm));
    }
    if (strcmp(argv[1], "last")) {
        CHECK(!sums(comm, 5, -1));
        comm = with_replacement(comm, argv[0], "last");
    }
    CHECK(sums(comm, -1, 20));
    if (rank_in(comm) == 5)
        puts("survived");
    return MPI_Finalize();
}
