/* Says "running", and reduces until two ranks are gone. The others then replace them, and say how many there are. */
#include "ft/ft.h"

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm survivors, between, all;
    MPI_Comm_get_parent(&between);
    int is_new = between != MPI_COMM_NULL, one = 1, sum;
    if (!is_new) {
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        for (int round = 0; worked(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD)); round++, usleep(1000)) {
            CHECK(sum == size_of(MPI_COMM_WORLD));
            if (round == 20 && rank_in(MPI_COMM_WORLD) == 0)
                puts("running"), fflush(stdout);
        }
        OK(MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors));
        OK(MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, survivors, &between, MPI_ERRCODES_IGNORE));
    }
    OK(MPI_Intercomm_merge(between, is_new, &all));
    OK(MPI_Allreduce(&is_new, &sum, 1, MPI_INT, MPI_SUM, all));
    if (rank_in(all) == 0)
        printf("%d ranks and %d new ones\n", size_of(all) - sum, sum);
    return MPI_Finalize();
}
