// growth ranks|lengths: prints the mean memory of a rank after some traffic, or the cost of queues and datatypes by length.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST = 100000, TRIES = 9 };

static int rank, size, values[2 * LONGEST];
static MPI_Request requests[LONGEST];

// What the kernel charges this process for its heap, stack and share of shared memory.
static long own_kib(void)
{
    char line[256];
    long total = 0, kib;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, file))
        if (sscanf(line, "Pss_Anon: %ld", &kib) == 1 || sscanf(line, "Pss_Shmem: %ld", &kib) == 1)
            total += kib;
    fclose(file);
    return total;
}

// Every pair exchanges messages, and all ranks reduce.
static void memory(void)
{
    for (int round = 0; round < 20; round++) {
        for (int k = 1; k < size; k++)
            MPI_Sendrecv(values, 256, MPI_INT, (rank + k) % size, 0, values + 256, 256, MPI_INT, (rank + size - k) % size, 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, values, 256, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    long kib = own_kib();
    MPI_Allreduce(MPI_IN_PLACE, &kib, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%ld\n", kib / size);
}

// In both, one side waits in the opposite order of the other.
static void posted(int length)
{
    for (int tag = 0; rank == 1 && tag < length; tag++)
        MPI_Irecv(&values[tag], 1, MPI_INT, 0, tag, MPI_COMM_WORLD, &requests[tag]);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int tag = length - 1; rank == 0 && tag >= 0; tag--)
        MPI_Send(&tag, 1, MPI_INT, 1, tag, MPI_COMM_WORLD);
    MPI_Waitall(rank * length, requests, MPI_STATUSES_IGNORE);
}

static void unexpected(int length)
{
    for (int tag = 0; tag < length; tag++)
        if (rank == 0)
            MPI_Send(&tag, 1, MPI_INT, 1, tag, MPI_COMM_WORLD);
        else
            MPI_Recv(&values[tag], 1, MPI_INT, 0, length - 1 - tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

// An irregular type is made, committed, sent and freed.
static void datatype(int length)
{
    static int places[LONGEST];
    MPI_Datatype type;
    for (int i = 0; i < length; i++)
        places[i] = 2 * i + (i % 3 == 0);
    MPI_Type_create_indexed_block(length, 1, places, MPI_INT, &type);
    MPI_Type_commit(&type);
    if (rank == 0)
        MPI_Send(values, 1, type, 1, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(values, 1, type, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&type);
}

static void by_length(const char *name, void (*step)(int))
{
    for (int length = LONGEST / 100; length <= LONGEST; length *= 10) {
        double best = 1e9;
        for (int try = 0; try < TRIES; try++) {
            MPI_Barrier(MPI_COMM_WORLD);
            double start = MPI_Wtime();
            step(length);
            MPI_Barrier(MPI_COMM_WORLD);
            double took = MPI_Wtime() - start;
            best = took < best ? took : best;
        }
        if (rank == 0)
            printf("%s of %d: %.0f us\n", name, length, best * 1e6);
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1 && strcmp(argv[1], "ranks") == 0) {
        memory();
    } else if (argc > 1) {
        by_length("posted queue", posted);
        by_length("unexpected queue", unexpected);
        by_length("datatype", datatype);
    }
    MPI_Finalize();
    return 0;
}
