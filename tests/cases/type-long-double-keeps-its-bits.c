// ranks: 2 4 5
// A long double arrives with as many bits as both its sender and its receiver have, whoever passes it on, in every kind
// of call. A predefined reduction gives the same bits to all ranks that have the same processor.
#include "check.h"

#include <float.h>
#include <stddef.h>

enum { FEW = 2, MANY = 5003, MOST_RANKS = 8 };

/* Its odd packed size makes frames end within values. */
struct record { char mark; long double value; int number; };

static int me, ranks, next, before, digits[MOST_RANKS];
static long double out[MOST_RANKS * MANY], in[MOST_RANKS * MANY];

/* What a rank has, as this one can hold it. The first fraction needs all 64 bits of an x87, and the second more. */
static long double value(int rank, int i)
{
    return 1 + (rank + i % 11) / 16.0L + 0x1p-63L + (digits[rank] > 64 ? 0x1p-100L : 0);
}

static int is_from(const long double *values, int count, int rank)
{
    for (int i = 0; i < count; i++)
        if (values[i] != value(rank, i)) return 0;
    return 1;
}

static long double *wiped(void) { return memset(in, 0x55, sizeof in); }

static void records(int count)
{
    static struct record mine[MANY], theirs[MANY];
    MPI_Datatype type, parts[] = {MPI_CHAR, MPI_LONG_DOUBLE, MPI_INT};
    MPI_Aint at[] = {offsetof(struct record, mark), offsetof(struct record, value), offsetof(struct record, number)};
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, at, parts, &type);
    MPI_Type_commit(&type);
    for (int i = 0; i < count; i++)
        mine[i] = (struct record){'a' + me, out[i], i};
    MPI_Sendrecv(mine, count, type, next, 0, theirs, count, type, before, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++)
        CHECK(theirs[i].mark == 'a' + before && theirs[i].value == value(before, i) && theirs[i].number == i);
    MPI_Type_free(&type);
}

static void messages(int count)
{
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Bsend(out, count, MPI_LONG_DOUBLE, next, 0, copy);
    MPI_Mprobe(MPI_ANY_SOURCE, 0, copy, &message, MPI_STATUS_IGNORE);
    MPI_Comm_free(&copy);
    MPI_Mrecv(wiped(), count, MPI_LONG_DOUBLE, &message, MPI_STATUS_IGNORE);
    CHECK(is_from(in, count, before));

    memcpy(in, out, sizeof in);
    MPI_Sendrecv_replace(in, count, MPI_LONG_DOUBLE, next, 0, before, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(is_from(in, count, before));

    for (int partitioned = 0; partitioned < 2; partitioned++) {
        if (partitioned) {
            MPI_Psend_init(out, 1, count, MPI_LONG_DOUBLE, next, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);
            MPI_Precv_init(in, 1, count, MPI_LONG_DOUBLE, before, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[1]);
        } else {
            MPI_Send_init(out, count, MPI_LONG_DOUBLE, next, 0, MPI_COMM_WORLD, &requests[0]);
            MPI_Recv_init(in, MANY, MPI_LONG_DOUBLE, before, 0, MPI_COMM_WORLD, &requests[1]);
        }
        for (int round = 0; round < 2; round++) {
            wiped();
            MPI_Startall(2, requests);
            if (partitioned) MPI_Pready(0, requests[0]);
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
            CHECK(is_from(in, count, before));
        }
        MPI_Request_free(&requests[0]);
        MPI_Request_free(&requests[1]);
    }
}

static void movements(int count)
{
    MPI_Request request;
    for (int root = 0; root < ranks; root++) {
        MPI_Ibcast(me == root ? out : wiped(), count, MPI_LONG_DOUBLE, root, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(me == root || is_from(in, count, root));
        MPI_Gather(out, count, MPI_LONG_DOUBLE, wiped(), count, MPI_LONG_DOUBLE, root, MPI_COMM_WORLD);
        for (int rank = 0; rank < ranks && me == root; rank++)
            CHECK(is_from(in + rank * count, count, rank));
        MPI_Scatter(out, count, MPI_LONG_DOUBLE, wiped(), count, MPI_LONG_DOUBLE, root, MPI_COMM_WORLD);
        CHECK(is_from(in, count, root));
    }
    memcpy(wiped() + me * count, out, count * sizeof *out);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, count, MPI_LONG_DOUBLE, MPI_COMM_WORLD);
    for (int rank = 0; rank < ranks; rank++)
        CHECK(is_from(in + rank * count, count, rank));
    MPI_Alltoall(out, count, MPI_LONG_DOUBLE, wiped(), count, MPI_LONG_DOUBLE, MPI_COMM_WORLD);
    for (int rank = 0; rank < ranks; rank++)
        CHECK(is_from(in + rank * count, count, rank));
}

static void add_doubles(void *input, void *inout, int *len, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *len; i++)
        ((long double *)inout)[i] = (double)((long double *)inout)[i] + (double)((long double *)input)[i];
}

static void reductions(int count, MPI_Comm inter)
{
    /* The last rank has the greatest values. */
    MPI_Allreduce(out, wiped(), count, MPI_LONG_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    CHECK(is_from(in, count, ranks - 1));
    MPI_Scan(out, wiped(), count, MPI_LONG_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    CHECK(is_from(in, count, me));
    MPI_Exscan(out, wiped(), count, MPI_LONG_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    CHECK(me == 0 || is_from(in, count, before));
    MPI_Reduce_scatter_block(out, wiped(), count, MPI_LONG_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    CHECK(is_from(in, count, ranks - 1));
    for (int root = 0; root < 2; root++) {
        MPI_Reduce(out, wiped(), count, MPI_LONG_DOUBLE, MPI_MAX, root, MPI_COMM_WORLD);
        CHECK(me != root || is_from(in, count, ranks - 1));
    }
    MPI_Allreduce(out, wiped(), count, MPI_LONG_DOUBLE, MPI_MAX, inter);
    CHECK(is_from(in, count, me < ranks / 2 ? ranks - 1 : ranks / 2 - 1));

    MPI_Allreduce(out, wiped(), count, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allgather(in + count - 1, 1, MPI_LONG_DOUBLE, in + count, 1, MPI_LONG_DOUBLE, MPI_COMM_WORLD);
    for (int rank = 0; rank < ranks; rank++)
        CHECK(digits[rank] < digits[me] || in[count + rank] == in[count - 1]);

    MPI_Op op;
    MPI_Op_create(add_doubles, 1, &op);
    MPI_Allreduce(out, wiped(), count, MPI_LONG_DOUBLE, op, MPI_COMM_WORLD);
    for (int i = 0; i < count; i++)
        CHECK(in[i] == ranks * (1 + (i % 11 + (ranks - 1) / 2.0) / 16));
    MPI_Op_free(&op);
}

static void files(int count, const char *representation)
{
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    OK(MPI_File_open(MPI_COMM_WORLD, scratch_path(), mode, MPI_INFO_NULL, &file));
    OK(MPI_File_set_view(file, 0, MPI_LONG_DOUBLE, MPI_LONG_DOUBLE, representation, MPI_INFO_NULL));
    OK(MPI_File_write_at_all(file, me * count, out, count, MPI_LONG_DOUBLE, MPI_STATUS_IGNORE));
    OK(MPI_File_sync(file));
    MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_File_read_at(file, next * count, wiped(), count, MPI_LONG_DOUBLE, MPI_STATUS_IGNORE));
    CHECK(is_from(in, count, next));
    OK(MPI_File_close(&file));
}

int main(int argc, char **argv)
{
    static char attached[2 * sizeof out];
    MPI_Comm half, inter;
    MPI_Init(&argc, &argv);
    me = rank_in(MPI_COMM_WORLD), ranks = size_of(MPI_COMM_WORLD);
    next = (me + 1) % ranks, before = (me + ranks - 1) % ranks;
    CHECK(ranks <= MOST_RANKS);
    MPI_Allgather(&(int){LDBL_MANT_DIG}, 1, MPI_INT, digits, 1, MPI_INT, MPI_COMM_WORLD);
    MPI_Buffer_attach(attached, sizeof attached);
    MPI_Comm_split(MPI_COMM_WORLD, me < ranks / 2, me, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, me < ranks / 2 ? ranks / 2 : 0, 0, &inter);
    for (int count = FEW; count <= MANY; count += MANY - FEW) {
        for (int i = 0; i < count * ranks; i++)
            out[i] = value(me, i % count);
        records(count);
        messages(count);
        movements(count);
        reductions(count, inter);
        files(count, "internal");
        files(count, "external32");
    }
    MPI_Finalize();
    return 0;
}
