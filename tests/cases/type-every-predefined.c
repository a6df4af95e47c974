// ranks: 2 3
// The values of every predefined type survive messages, packing, collectives, windows and external32, and every
// reduction that the type allows gives the right ones, whichever processor each rank has.
#include "check.h"

#include <stdint.h>

enum form { SIGNED, UNSIGNED, REAL, LONG_REAL, LOGICAL, OPAQUE };
enum shape { SCALAR, COMPLEX, WITH_INT, TWO };

struct type {
    MPI_Datatype handle;
    enum form form;
    int size; /* of one scalar */
    enum shape shape;
};

enum { FEW = 3, MANY = 1031, WIDEST = 32 };

static int me, ranks;
static char *out, *in, *packed;

static void put(enum form form, int size, char *at, int value)
{
    union { __int128 i; _Float16 h; float f; double d; _Float128 q; long double l; } u = {value};
    if (form == LONG_REAL) u.l = value;
    else if (form == REAL && size == 2) u.h = value;
    else if (form == REAL && size == 4) u.f = value;
    else if (form == REAL && size == 8) u.d = value;
    else if (form == REAL) u.q = value;
    memcpy(at, &u, size);
}

static int holds(enum form form, int size, const char *at, int value)
{
    char wanted[16];
    long double found;
    put(form, size, wanted, value);
    if (form != LONG_REAL) return memcmp(at, wanted, size) == 0;
    memcpy(&found, at, sizeof found);
    return found == value;
}

static MPI_Aint extent_of(struct type t)
{
    MPI_Aint lb, extent;
    MPI_Type_get_extent(t.handle, &lb, &extent);
    return extent;
}

/* The parts of an element. Only complex numbers and pairs have the second. */
struct value { int first, second; };

static struct value own(struct type t, int rank, int i)
{
    int first = t.form == LOGICAL ? (rank + i) % 3 != 0 : (rank * 5 + i * 3) % 7 + 1;
    int is_signed = t.form == SIGNED || t.form == REAL || t.form == LONG_REAL;
    return (struct value){is_signed ? first - 9 : first, rank + 1};
}

static struct value combined(struct type t, MPI_Op op, int i)
{
    struct value a = own(t, 0, i);
    for (int rank = 1; rank < ranks; rank++) {
        struct value b = own(t, rank, i);
        if (op == MPI_SUM) a = (struct value){a.first + b.first, a.second + b.second};
        else if (op == MPI_MAX || op == MPI_MAXLOC) a = b.first > a.first ? b : a;
        else if (op == MPI_MIN || op == MPI_MINLOC) a = b.first < a.first ? b : a;
        else if (op == MPI_LAND) a.first &= b.first;
        else a.first ^= b.first;
    }
    return a;
}

/* Stores or checks the elements of a rank, or with an operation those of all ranks combined. */
static int visit(int stores, struct type t, char *at, int count, int rank, MPI_Op op)
{
    int right = 1, gap = t.shape == WITH_INT && t.size < 4 ? 4 : t.size, size = t.shape == WITH_INT ? 4 : t.size;
    enum form second = t.shape == WITH_INT ? SIGNED : t.form;
    MPI_Aint extent = extent_of(t);
    for (int i = 0; i < count; i++, at += extent) {
        struct value v = op == MPI_OP_NULL ? own(t, rank, i) : combined(t, op, i);
        if (stores) put(t.form, t.size, at, v.first);
        if (stores && t.shape != SCALAR) put(second, size, at + gap, v.second);
        right &= holds(t.form, t.size, at, v.first) && (t.shape == SCALAR || holds(second, size, at + gap, v.second));
    }
    if (!right) {
        char name[MPI_MAX_OBJECT_NAME];
        MPI_Type_get_name(t.handle, name, &size);
        fprintf(stderr, "rank %d has wrong values of %s\n", me, name);
    }
    return right;
}

#define STORE(at, count, rank) visit(1, t, at, count, rank, MPI_OP_NULL)
#define IS_FROM(at, count, rank) visit(0, t, at, count, rank, MPI_OP_NULL)
#define IS_COMBINED(at, count, op) visit(0, t, at, count, 0, op)

static void wipe(struct type t, int count) { memset(in, 0x55, count * extent_of(t)); }

static int operations(struct type t, MPI_Op *ops)
{
    int count = 0;
    if (t.shape == WITH_INT || t.shape == TWO) ops[count++] = MPI_MAXLOC, ops[count++] = MPI_MINLOC;
    else if (t.form == LOGICAL) ops[count++] = MPI_LAND, ops[count++] = MPI_LXOR;
    else if (t.form != OPAQUE) ops[count++] = MPI_SUM;
    if (t.shape == SCALAR && t.form <= LONG_REAL) ops[count++] = MPI_MAX, ops[count++] = MPI_MIN;
    if (t.shape == SCALAR && t.form <= UNSIGNED) ops[count++] = MPI_BXOR;
    return count;
}

static void messages(struct type t, int count)
{
    int next = (me + 1) % ranks, before = (me + ranks - 1) % ranks, len = 0, position = 0;
    MPI_Status status;
    wipe(t, count);
    MPI_Sendrecv(out, count, t.handle, next, 0, in, count, t.handle, before, 0, MPI_COMM_WORLD, &status);
    CHECK(count_of(&status, t.handle) == count && IS_FROM(in, count, before));

    wipe(t, count);
    MPI_Pack(out, count, t.handle, packed, MANY * WIDEST, &len, MPI_COMM_WORLD);
    MPI_Sendrecv(packed, len, MPI_PACKED, next, 0, in, count, t.handle, before, 0, MPI_COMM_WORLD, &status);
    CHECK(IS_FROM(in, count, before));
    MPI_Sendrecv(out, count, t.handle, before, 0, packed, len, MPI_PACKED, next, 0, MPI_COMM_WORLD, &status);
    MPI_Unpack(packed, len, &position, in, count, t.handle, MPI_COMM_WORLD);
    CHECK(IS_FROM(in, count, next));
}

static void external(struct type t)
{
    /* The bytes are the same whoever has packed them, and whoever unpacks them gets the values. */
    char mine[FEW * WIDEST];
    MPI_Aint len = 0, position = 0;
    STORE(in, FEW, 1);
    MPI_Pack_external("external32", in, FEW, t.handle, mine, sizeof mine, &len);
    memcpy(packed, mine, len);
    MPI_Bcast(packed, len, MPI_BYTE, 1, MPI_COMM_WORLD);
    wipe(t, FEW);
    MPI_Unpack_external("external32", packed, len, &position, in, FEW, t.handle);
    CHECK(memcmp(mine, packed, len) == 0 && IS_FROM(in, FEW, 1));
}

static void collectives(struct type t, int count)
{
    MPI_Op ops[4];
    wipe(t, count * ranks);
    MPI_Allgather(out, count, t.handle, in, count, t.handle, MPI_COMM_WORLD);
    for (int rank = 0; rank < ranks; rank++)
        CHECK(IS_FROM(in + rank * count * extent_of(t), count, rank));
    for (int root = 0; root < 2; root++) {
        wipe(t, count);
        MPI_Bcast(me == root ? out : in, count, t.handle, root, MPI_COMM_WORLD);
        CHECK(me == root || IS_FROM(in, count, root));
    }
    for (int k = 0, n = operations(t, ops); k < n; k++) {
        wipe(t, count);
        MPI_Allreduce(out, in, count, t.handle, ops[k], MPI_COMM_WORLD);
        CHECK(IS_COMBINED(in, count, ops[k]));
    }
}

static void one_sided(struct type t, int count, MPI_Win win, char *base)
{
    int next = (me + 1) % ranks, before = (me + ranks - 1) % ranks;
    MPI_Op ops[4];
    MPI_Win_fence(0, win);
    MPI_Put(out, count, t.handle, next, 0, count, t.handle, win);
    MPI_Win_fence(0, win);
    CHECK(IS_FROM(base, count, before));
    wipe(t, count);
    MPI_Get(in, count, t.handle, next, 0, count, t.handle, win);
    MPI_Win_fence(0, win);
    CHECK(IS_FROM(in, count, me));
    if (operations(t, ops) == 0) return;

    STORE(base, count, me);
    MPI_Win_fence(0, win);
    for (int rank = 0; rank < ranks; rank++)
        if (rank != me) MPI_Accumulate(out, count, t.handle, rank, 0, count, t.handle, ops[0], win);
    MPI_Win_fence(0, win);
    CHECK(IS_COMBINED(base, count, ops[0]));
    wipe(t, count);
    MPI_Get_accumulate(NULL, 0, t.handle, in, count, t.handle, next, 0, count, t.handle, MPI_NO_OP, win);
    MPI_Win_fence(0, win);
    CHECK(IS_COMBINED(in, count, ops[0]));
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    const struct type types[] = {
        {MPI_CHAR, OPAQUE, 1}, {MPI_WCHAR, OPAQUE, 4}, {MPI_CHARACTER, OPAQUE, 1}, {MPI_BYTE, OPAQUE, 1},
        {MPI_PACKED, OPAQUE, 1}, {MPI_SIGNED_CHAR, SIGNED, 1}, {MPI_SHORT, SIGNED, 2}, {MPI_INT, SIGNED, 4},
        {MPI_LONG, SIGNED, 8}, {MPI_LONG_LONG, SIGNED, 8}, {MPI_INT8_T, SIGNED, 1}, {MPI_INT16_T, SIGNED, 2},
        {MPI_INT32_T, SIGNED, 4}, {MPI_INT64_T, SIGNED, 8}, {MPI_AINT, SIGNED, 8}, {MPI_OFFSET, SIGNED, 8},
        {MPI_COUNT, SIGNED, 8}, {MPI_INTEGER, SIGNED, 4}, {MPI_INTEGER1, SIGNED, 1}, {MPI_INTEGER2, SIGNED, 2},
        {MPI_INTEGER4, SIGNED, 4}, {MPI_INTEGER8, SIGNED, 8}, {MPI_INTEGER16, SIGNED, 16},
        {MPI_UNSIGNED_CHAR, UNSIGNED, 1}, {MPI_UNSIGNED_SHORT, UNSIGNED, 2}, {MPI_UNSIGNED, UNSIGNED, 4},
        {MPI_UNSIGNED_LONG, UNSIGNED, 8}, {MPI_UNSIGNED_LONG_LONG, UNSIGNED, 8}, {MPI_UINT8_T, UNSIGNED, 1},
        {MPI_UINT16_T, UNSIGNED, 2}, {MPI_UINT32_T, UNSIGNED, 4}, {MPI_UINT64_T, UNSIGNED, 8},
        {MPI_FLOAT, REAL, 4}, {MPI_DOUBLE, REAL, 8}, {MPI_LONG_DOUBLE, LONG_REAL, 16}, {MPI_REAL, REAL, 4},
        {MPI_DOUBLE_PRECISION, REAL, 8}, {MPI_REAL4, REAL, 4}, {MPI_REAL8, REAL, 8}, {MPI_REAL16, REAL, 16},
        {MPI_C_FLOAT_COMPLEX, REAL, 4, COMPLEX}, {MPI_C_DOUBLE_COMPLEX, REAL, 8, COMPLEX},
        {MPI_C_LONG_DOUBLE_COMPLEX, LONG_REAL, 16, COMPLEX}, {MPI_CXX_FLOAT_COMPLEX, REAL, 4, COMPLEX},
        {MPI_CXX_DOUBLE_COMPLEX, REAL, 8, COMPLEX}, {MPI_CXX_LONG_DOUBLE_COMPLEX, LONG_REAL, 16, COMPLEX},
        {MPI_COMPLEX, REAL, 4, COMPLEX}, {MPI_DOUBLE_COMPLEX, REAL, 8, COMPLEX}, {MPI_COMPLEX8, REAL, 4, COMPLEX},
        {MPI_COMPLEX16, REAL, 8, COMPLEX}, {MPI_COMPLEX32, REAL, 16, COMPLEX},
        {MPI_C_BOOL, LOGICAL, 1}, {MPI_CXX_BOOL, LOGICAL, 1}, {MPI_LOGICAL, LOGICAL, 4},
        {MPI_FLOAT_INT, REAL, 4, WITH_INT}, {MPI_DOUBLE_INT, REAL, 8, WITH_INT}, {MPI_LONG_INT, SIGNED, 8, WITH_INT},
        {MPI_2INT, SIGNED, 4, WITH_INT}, {MPI_SHORT_INT, SIGNED, 2, WITH_INT},
        {MPI_LONG_DOUBLE_INT, LONG_REAL, 16, WITH_INT}, {MPI_2REAL, REAL, 4, TWO},
        {MPI_2DOUBLE_PRECISION, REAL, 8, TWO}, {MPI_2INTEGER, SIGNED, 4, TWO},
/* Not every ABI has these. */
#ifdef MPI_REAL2
        {MPI_REAL2, REAL, 2}, {MPI_COMPLEX4, REAL, 2, COMPLEX},
#endif
#ifdef MPIX_C_FLOAT16
        {MPIX_C_FLOAT16, REAL, 2},
#endif
#ifdef MPI_LOGICAL1
        {MPI_LOGICAL1, LOGICAL, 1}, {MPI_LOGICAL2, LOGICAL, 2}, {MPI_LOGICAL4, LOGICAL, 4},
        {MPI_LOGICAL8, LOGICAL, 8}, {MPI_LOGICAL16, LOGICAL, 16},
#endif
    };
    me = rank_in(MPI_COMM_WORLD), ranks = size_of(MPI_COMM_WORLD);
    out = malloc(MANY * WIDEST), packed = malloc(MANY * WIDEST), in = malloc(ranks * MANY * WIDEST);
    char *bases[2] = {malloc(MANY * WIDEST)};
    MPI_Win wins[2];
    MPI_Win_create(bases[0], MANY * WIDEST, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &wins[0]);
    MPI_Win_allocate(MANY * WIDEST, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &bases[1], &wins[1]);
    for (int k = 0; k < LEN(types); k++) {
        struct type t = types[k];
        if (t.handle == MPI_DATATYPE_NULL) continue;
        STORE(out, MANY, me);
        external(t);
        for (int count = FEW; count <= MANY; count += MANY - FEW) {
            messages(t, count);
            collectives(t, count);
            for (int w = 0; w < 2; w++)
                one_sided(t, count, wins[w], bases[w]);
        }
    }
    for (int w = 0; w < 2; w++)
        MPI_Win_free(&wins[w]);
    MPI_Finalize();
    return 0;
}
