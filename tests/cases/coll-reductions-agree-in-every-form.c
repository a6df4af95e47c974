// ranks: 2 3 5 6
/* A sum has the same bits early and late, and in its blocking, nonblocking and persistent form. */
#include "check.h"

enum { ALLREDUCE, REDUCE, SCAN, EXSCAN, KINDS };

#define IN_FORM(name, nonblocking, ...)                                                                                \
    (form == 0   ? MPI_##name(__VA_ARGS__)                                                                             \
     : form == 1 ? MPI_##nonblocking(__VA_ARGS__, &request)                                                            \
                 : MPI_##name##_init(__VA_ARGS__, MPI_INFO_NULL, &request))

static void sum(int form, int kind, const double *in, double *out, int n, MPI_Comm comm)
{
    MPI_Request request = MPI_REQUEST_NULL;
    switch (kind) {
    case ALLREDUCE: IN_FORM(Allreduce, Iallreduce, in, out, n, MPI_DOUBLE, MPI_SUM, comm); break;
    case REDUCE: IN_FORM(Reduce, Ireduce, in, out, n, MPI_DOUBLE, MPI_SUM, 1, comm); break;
    case SCAN: IN_FORM(Scan, Iscan, in, out, n, MPI_DOUBLE, MPI_SUM, comm); break;
    case EXSCAN: IN_FORM(Exscan, Iexscan, in, out, n, MPI_DOUBLE, MPI_SUM, comm); break;
    }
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
    for (int c = 0; c < KINDS * LEN(counts); c++) {
        int n = counts[c / KINDS], kind = c % KINDS;
        double *in = calloc(3 * n, sizeof(double)), *first = in + n, *out = first + n;
        MPI_Comm comm;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        for (int i = 0; i < n; i++)
            in[i] = 1.0 / (1 + pattern(rank + 1, i) % 997);
        sum(0, kind, in, first, n, comm);
        for (int call = 0; call < 14; call++) {
            /* After these, every communicator has its shared area. */
            for (int i = 0; call == 10 && i < 260; i++)
                MPI_Barrier(comm);
            memset(out, 0, n * sizeof(double));
            sum(call < 12 ? 0 : call - 11, kind, in, out, n, comm);
            CHECK(memcmp(first, out, n * sizeof(double)) == 0);
        }
        MPI_Comm_free(&comm);
        free(in);
    }
    return MPI_Finalize();
}
