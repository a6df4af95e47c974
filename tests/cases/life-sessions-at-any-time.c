// ranks: 1 3
/* Sessions work among the ranks that have come so far, after MPI_Finalize, on one rank alone, and at exit. */
#include "check.h"

/* Sums ones over the first `members` ranks of the job, or with 0 over all. */
static void use_session(int members)
{
    MPI_Session session;
    MPI_Group all, group;
    MPI_Comm comm;
    int one = 1, sum = 0;
    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &all));
    if (members == 0)
        MPI_Group_size(all, &members);
    OK(MPI_Group_range_incl(all, 1, (int[][3]){{0, members - 1, 1}}, &group));
    OK(MPI_Comm_create_from_group(group, "some", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
    OK(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm));
    CHECK(sum == members);
    MPI_Group_free(&all), MPI_Group_free(&group);
    OK(MPI_Comm_disconnect(&comm));
    OK(MPI_Session_finalize(&session));
}

static void alone(void)
{
    use_session(1);
}

int main(int argc, char **argv)
{
    int rank = atoi(getenv("PMI_RANK")), size = atoi(getenv("PMI_SIZE"));
    char flag[4096];
    snprintf(flag, sizeof flag, "%s/the-first-are-done", getenv("TMPDIR"));
    if (rank == 0)
        atexit(alone);
    if (rank < 2) {
        use_session(size < 2 ? size : 2);
        fclose(fopen(flag, "w"));
    }
    for (int waited = 0; access(flag, F_OK) != 0; waited++, usleep(10000))
        CHECK(waited < 2000);
    MPI_Init(&argc, &argv);
    use_session(0);
    MPI_Finalize();
    use_session(0);
    return 0;
}
