// ranks: 2 3 5 6
/* A sum has the same bits early and late, and in its blocking, nonblocking and persistent form. */
#include "check.h"

static void sum(int form, int root, const double *in, double *out, int n, MPI_Comm comm)
{
    MPI_Request request = MPI_REQUEST_NULL;
    if (form == 0)
        root < 0 ? MPI_Allreduce(in, out, n, MPI_DOUBLE, MPI_SUM, comm)
                 : MPI_Reduce(in, out, n, MPI_DOUBLE, MPI_SUM, root, comm);
    else if (form == 1)
        root < 0 ? MPI_Iallreduce(in, out, n, MPI_DOUBLE, MPI_SUM, comm, &request)
                 : MPI_Ireduce(in, out, n, MPI_DOUBLE, MPI_SUM, root, comm, &request);
    else
        root < 0 ? MPI_Allreduce_init(in, out, n, MPI_DOUBLE, MPI_SUM, comm, MPI_INFO_NULL, &request)
                 : MPI_Reduce_init(in, out, n, MPI_DOUBLE, MPI_SUM, root, comm, MPI_INFO_NULL, &request);
    if (form == 2)
        MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (form == 2)
        MPI_Request_free(&request);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int counts[] = {14, 60, 3000, 150000}, rank = rank_in(MPI_COMM_WORLD);
    for (int c = 0; c < 2 * LEN(counts); c++) {
        int n = counts[c / 2], root = c % 2 ? 1 : -1;
        double *in = calloc(3 * n, sizeof(double)), *first = in + n, *out = first + n;
        MPI_Comm comm;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        for (int i = 0; i < n; i++)
            in[i] = 1.0 / (1 + pattern(rank + 1, i) % 997);
        sum(0, root, in, first, n, comm);
        for (int call = 0; call < 14; call++) {
            memset(out, 0, n * sizeof(double));
            sum(call < 12 ? 0 : call - 11, root, in, out, n, comm);
            CHECK(memcmp(first, out, n * sizeof(double)) == 0);
        }
        MPI_Comm_free(&comm);
        free(in);
    }
    return MPI_Finalize();
}
