/* Two ranks are killed while all run one kind of call again and again. Each call must succeed with the right data, or give
 * the error. Nobody revokes unless the kind leaves a rank waiting for a living one. */
#include "ft.h"

enum { LONGEST = 50000, MOST = 6 };
static int *out, *in, rank, size, turn;

static int length(void) { return (int[]){1, 9, 700, LONGEST}[turn / 3 % 4]; }

/* Runs a collective in its blocking, nonblocking or persistent form. */
#define IN_TURN(name, iname, ...)                                                                          \
    (turn % 3 == 0   ? worked(MPI_##name(__VA_ARGS__))                                                     \
     : turn % 3 == 1 ? worked(MPI_##iname(__VA_ARGS__, &request)) && worked(MPI_Wait(&request, MPI_STATUS_IGNORE)) \
                     : worked(MPI_##name##_init(__VA_ARGS__, MPI_INFO_NULL, &request)) && run_once(&request))

static int run_once(MPI_Request *request)
{
    int fine = worked(MPI_Start(request)) && worked(MPI_Wait(request, MPI_STATUS_IGNORE));
    OK(MPI_Request_free(request));
    return fine;
}

static void set(int *ints, int n, int value)
{
    while (n--)
        ints[n] = value;
}

static int all_are(const int *ints, int n, int value)
{
    while (n--)
        CHECK(ints[n] == value);
    return 1;
}

static int reductions(MPI_Comm comm)
{
    MPI_Request request;
    int n = length(), all = (1 << size) - 1, root = turn % size;
    set(out, n * size, 1 << rank), set(in, n, -1);
    switch (turn / 12 % 4) {
    case 0: return IN_TURN(Allreduce, Iallreduce, out, in, n, MPI_INT, MPI_SUM, comm) && all_are(in, n, all);
    case 1: return IN_TURN(Reduce, Ireduce, out, in, n, MPI_INT, MPI_SUM, root, comm) && all_are(in, n * (rank == root), all);
    case 2: return IN_TURN(Scan, Iscan, out, in, n, MPI_INT, MPI_SUM, comm) && all_are(in, n, (2 << rank) - 1);
    default: return IN_TURN(Reduce_scatter_block, Ireduce_scatter_block, out, in, n, MPI_INT, MPI_SUM, comm) && all_are(in, n, all);
    }
}

static int movements(MPI_Comm comm)
{
    MPI_Request request;
    int n = length(), root = turn % size, blocks = size, fine;
    set(out, n * size, turn + rank), set(in, n * size, -1);
    int counts[MOST], starts[MOST];
    for (int block = 0; block < size; block++)
        counts[block] = n, starts[block] = block * n;
    switch (turn / 12 % 7) {
    case 0: return IN_TURN(Barrier, Ibarrier, comm);
    case 1: return IN_TURN(Bcast, Ibcast, out, n, MPI_INT, root, comm) && all_are(out, n, turn + root);
    case 2: return IN_TURN(Scatter, Iscatter, out, n, MPI_INT, in, n, MPI_INT, root, comm) && all_are(in, n, turn + root);
    case 3: fine = IN_TURN(Gather, Igather, out, n, MPI_INT, in, n, MPI_INT, root, comm), blocks *= rank == root; break;
    case 4: fine = IN_TURN(Allgather, Iallgather, out, n, MPI_INT, in, n, MPI_INT, comm); break;
    case 5: fine = IN_TURN(Alltoallv, Ialltoallv, out, counts, starts, MPI_INT, in, counts, starts, MPI_INT, comm); break;
    default: fine = IN_TURN(Alltoall, Ialltoall, out, n, MPI_INT, in, n, MPI_INT, comm);
    }
    for (int block = 0; fine && block < blocks; block++)
        all_are(in + block * n, n, turn + block);
    return fine;
}

static int constructors(MPI_Comm comm)
{
    MPI_Comm made = MPI_COMM_NULL, between = MPI_COMM_NULL, merged = MPI_COMM_NULL;
    MPI_Request request;
    MPI_Group group;
    int fine;
    MPI_Comm_group(comm, &group);
    switch (turn % 5) {
    case 0: fine = worked(MPI_Comm_dup(comm, &made)); break;
    case 1: fine = worked(MPI_Comm_idup(comm, &made, &request)) && worked(MPI_Wait(&request, MPI_STATUS_IGNORE)); break;
    case 2: fine = worked(MPI_Comm_create_group(comm, group, 5, &made)); break;
    case 3: fine = worked(MPI_Cart_create(comm, 1, &size, (int[]){1}, 0, &made)); break;
    default:
        fine = worked(MPI_Comm_split(comm, rank % 2, 0, &made));
        /* A half that has lost nobody cannot know that a rank of it has failed to get its communicator. */
        if (!(worked(MPIX_Comm_agree(comm, &fine)) && fine)) {
            fine = 0;
            break;
        }
        fine = worked(MPI_Intercomm_create(made, 0, comm, 1 - rank % 2, 7, &between));
        if (!(worked(MPIX_Comm_agree(comm, &fine)) && fine)) {
            fine = 0;
            break;
        }
        fine = worked(MPI_Intercomm_merge(between, rank % 2, &merged));
        CHECK(!fine || size_of(merged) == size);
        fine = worked(MPIX_Comm_agree(comm, &fine)) && fine;
    }
    CHECK(!fine || turn % 5 == 4 || size_of(made) == size);
    MPI_Comm *all[] = {&made, &between, &merged};
    for (int i = 0; i < LEN(all); i++)
        if (*all[i] != MPI_COMM_NULL)
            OK(MPI_Comm_free(all[i]));
    MPI_Group_free(&group);
    /* Ranks must leave the loop in the same turn, since some turns agree. */
    return worked(MPIX_Comm_agree(comm, &fine)) && fine;
}

static int messages(MPI_Comm comm)
{
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Status status;
    int n = length(), to = (rank + 1) % size, from = (rank + size - 1) % size, fine;
    int source = turn / 12 % 2 ? MPI_ANY_SOURCE : from;
    fill(out, n, turn + rank);
    if (turn % 3 == 2) {
        OK(MPI_Psend_init(out, 1, n, MPI_INT, to, 1, comm, MPI_INFO_NULL, &requests[0]));
        OK(MPI_Precv_init(in, 1, n, MPI_INT, from, 1, comm, MPI_INFO_NULL, &requests[1]));
        OK(MPI_Startall(2, requests));
        OK(MPI_Pready(0, requests[0]));
        fine = worked(MPI_Wait(&requests[1], &status));
        OK(MPI_Request_free(&requests[1]));
    } else {
        OK(MPI_Issend(out, n, MPI_INT, to, 0, comm, &requests[0]));
        fine = turn % 3 ? worked(MPI_Probe(source, 0, comm, &status)) && worked(MPI_Recv(in, n, MPI_INT, source, 0, comm, &status))
                        : worked(MPI_Mprobe(source, 0, comm, &message, &status)) && worked(MPI_Mrecv(in, n, MPI_INT, &message, &status));
    }
    CHECK(!fine || filled(in, n, turn + from));
    if (!fine)
        MPIX_Comm_revoke(comm);
    fine &= worked(MPI_Wait(&requests[0], &status));
    if (turn % 3 == 2)
        OK(MPI_Request_free(&requests[0]));
    if (!fine)
        MPIX_Comm_revoke(comm);
    return fine;
}

static int window_turn(MPI_Win win, const int *memory)
{
    int n = length(), to = (rank + 1) % size, one = 1, before;
    set(out, n, turn + rank);
    switch (turn % 3) {
    case 0:
        return worked(MPI_Win_fence(0, win)) && worked(MPI_Put(out, n, MPI_INT, to, 0, n, MPI_INT, win)) &&
               worked(MPI_Win_fence(0, win)) && all_are(memory, n, turn + (rank + size - 1) % size) &&
               worked(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    case 1: /* Whoever holds the lock leaves all elements alike. */
        return worked(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win)) &&
               worked(MPI_Get(in, LONGEST, MPI_INT, 0, LONGEST, LONGEST, MPI_INT, win)) && worked(MPI_Win_flush(0, win)) &&
               all_are(in, LONGEST, in[0]) && (set(in, LONGEST, turn), 1) &&
               worked(MPI_Put(in, LONGEST, MPI_INT, 0, LONGEST, LONGEST, MPI_INT, win)) && worked(MPI_Win_unlock(0, win));
    default:
        return worked(MPI_Win_lock_all(0, win)) && worked(MPI_Fetch_and_op(&one, &before, MPI_INT, 0, 2 * LONGEST, MPI_SUM, win)) &&
               worked(MPI_Accumulate(out, n, MPI_INT, 0, 2 * LONGEST, n, MPI_INT, MPI_BXOR, win)) && worked(MPI_Win_unlock_all(win));
    }
}

static int windows(MPI_Comm comm)
{
    static int own[3 * LONGEST];
    MPI_Win win;
    int *memory = own, fine, is_made;
    is_made = fine = worked(turn % 2 ? MPI_Win_create(own, sizeof own, sizeof(int), MPI_INFO_NULL, comm, &win)
                                     : MPI_Win_allocate(sizeof own, sizeof(int), MPI_INFO_NULL, comm, &memory, &win));
    if (!(worked(MPIX_Comm_agree(comm, &is_made)) && is_made))
        return 0;
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    memset(memory, 0, sizeof own);
    fine = worked(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    int first = turn;
    for (; fine && turn < first + 24; turn++)
        fine = window_turn(win, memory);
    turn = first;
    OK(MPI_Win_free(&win));
    return worked(MPIX_Comm_agree(comm, &fine)) && fine;
}

static const char *path;

static int files(MPI_Comm comm)
{
    MPI_File file;
    MPI_Request request;
    int n = 700, fine = worked(MPI_File_open(comm, path, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    if (!(worked(MPIX_Comm_agree(comm, &fine)) && fine))
        return 0;
    for (int i = 0; fine && i < 8; i++) {
        MPI_Offset place = sizeof(int) * n * (MOST * 8 + rank);
        fill(out, n, turn + rank + i);
        fine = worked(MPI_File_write_at_all(file, place, out, n, MPI_INT, MPI_STATUS_IGNORE)) &&
               worked(MPI_File_iread_at_all(file, place, in, n, MPI_INT, &request)) && worked(MPI_Wait(&request, MPI_STATUS_IGNORE));
        CHECK(!fine || filled(in, n, turn + rank + i));
        fine = fine && worked(MPI_File_write_shared(file, out, n, MPI_INT, MPI_STATUS_IGNORE));
    }
    fine &= worked(MPI_File_close(&file));
    return worked(MPIX_Comm_agree(comm, &fine)) && fine;
}

int main(int argc, char **argv)
{
    static int (*const kinds[])(MPI_Comm) = {reductions, movements, constructors, messages, windows, files};
    MPI_Init(&argc, &argv);
    MPI_Comm comm;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    path = scratch_path();
    out = new_ints(MOST * LONGEST), in = new_ints(MOST * LONGEST);
    MPI_Barrier(comm);
    int seed = atoi(argv[1]);
    srand(seed);
    int first = rand() % MOST, second = (first + 1 + rand() % (MOST - 1)) % MOST, delays[2] = {rand() % 100000, rand() % 100000};
    if (rank_in(comm) == first || rank_in(comm) == second)
        die_in(1000 + delays[rank_in(comm) == second]);

    for (int start = rand() % 84;;) {
        rank = rank_in(comm), size = size_of(comm);
        int is_last = size == MOST - 2;
        for (turn = start; !is_last || turn < start + 6; turn++)
            if (!kinds[seed % LEN(kinds)](comm)) {
                CHECK(!is_last);
                break;
            }
        if (is_last)
            break;
        MPI_Comm smaller;
        OK(MPIX_Comm_shrink(comm, &smaller));
        CHECK(size_of(smaller) < size);
        MPI_Comm_free(&comm);
        comm = smaller;
    }
    OK(MPI_Barrier(comm));
    if (rank == 0)
        unlink(path), puts("survived");
    return MPI_Finalize();
}
