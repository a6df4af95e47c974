/* A ring of ranks that outlives the death of one: mpiexec --with-ft ulfm -n 4 ./survive
 *
 * Now and then each rank saves its cells, in its own memory and in its neighbour's. When a rank dies, the others spawn a
 * replacement, which gets the dead rank's place and that copy, and all go back to the checkpoint. */
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { CELLS = 100, STEPS = 500, PERIOD = 50 };

struct state {
    int step, cells[CELLS];
};

static struct state now, saved, left_saved;
static int rank, size;

static int left(void) { return (rank + size - 1) % size; }
static int right(void) { return (rank + 1) % size; }

/* All cells move one place to the right. */
static int advance(MPI_Comm ring)
{
    int leaving = now.cells[CELLS - 1];
    memmove(now.cells + 1, now.cells, sizeof now.cells - sizeof(int));
    now.step++;
    return MPI_Sendrecv(&leaving, 1, MPI_INT, right(), 0, now.cells, 1, MPI_INT, left(), 0, ring, MPI_STATUS_IGNORE);
}

/* Takes a checkpoint if all ranks have come this far, and says whether they have. */
static int checkpoint(MPI_Comm ring, int fine)
{
    struct state theirs;
    fine = fine && !MPI_Sendrecv(&now, sizeof now, MPI_BYTE, right(), 1, &theirs, sizeof theirs, MPI_BYTE, left(), 1, ring, MPI_STATUS_IGNORE);
    if (!fine)
        MPIX_Comm_revoke(ring); /* Others may be waiting for this rank. */
    if (MPIX_Comm_agree(ring, &fine) != MPI_SUCCESS || !fine)
        return 0;
    saved = now, left_saved = theirs;
    return 1;
}

/* Survivors and replacement make a new ring. For brevity, a further death meanwhile ends the job. */
static MPI_Comm rejoin(MPI_Comm between, int is_new)
{
    MPI_Comm all, ring;
    MPI_Comm_set_errhandler(between, MPI_ERRORS_ARE_FATAL);
    MPI_Intercomm_merge(between, is_new, &all);
    MPI_Comm_size(all, &size);
    int taken = is_new ? 0 : rank;
    MPI_Allreduce(MPI_IN_PLACE, &taken, 1, MPI_INT, MPI_SUM, all);
    int vacant = size * (size - 1) / 2 - taken;
    rank = is_new ? vacant : rank;
    MPI_Comm_split(all, 0, rank, &ring);
    if (left() == vacant)
        MPI_Send(&left_saved, sizeof saved, MPI_BYTE, vacant, 2, ring);
    if (is_new)
        MPI_Recv(&saved, sizeof saved, MPI_BYTE, right(), 2, ring, MPI_STATUS_IGNORE);
    now = saved;
    checkpoint(ring, 1);
    MPI_Comm_free(&all);
    MPI_Comm_set_errhandler(ring, MPI_ERRORS_RETURN);
    return ring;
}

int main(int argc, char **argv)
{
    MPI_Comm ring = MPI_COMM_WORLD, parent, survivors, child;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&parent);
    int *is_tolerant, has_attribute, recoveries = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPIX_FT, &is_tolerant, &has_attribute);
    if (parent != MPI_COMM_NULL) {
        ring = rejoin(parent, 1);
    } else {
        MPI_Comm_rank(ring, &rank);
        MPI_Comm_size(ring, &size);
        for (int i = 0; i < CELLS; i++)
            now.cells[i] = rank * CELLS + i;
        checkpoint(ring, 1);
        MPI_Comm_set_errhandler(ring, MPI_ERRORS_RETURN);
    }
    while (now.step < STEPS) {
        int fine = 1;
        for (int i = 0; fine && i < PERIOD; i++) {
            if (has_attribute && *is_tolerant && parent == MPI_COMM_NULL && rank == 1 && now.step == 222)
                raise(SIGKILL);
            fine = advance(ring) == MPI_SUCCESS;
        }
        if (checkpoint(ring, fine))
            continue;
        MPIX_Comm_shrink(ring, &survivors);
        MPI_Comm_set_errhandler(survivors, MPI_ERRORS_ARE_FATAL);
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, survivors, &child, MPI_ERRCODES_IGNORE);
        ring = rejoin(child, 0);
        recoveries++;
    }
    int wrong = 0, total = size * CELLS;
    for (int i = 0; i < CELLS; i++)
        wrong += (now.cells[i] + STEPS) % total != rank * CELLS + i;
    if (rank == 0)
        printf("%d steps, %d recovery, %d cells wrong\n", now.step, recoveries, wrong);
    MPI_Finalize();
    return wrong != 0;
}
