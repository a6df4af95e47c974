// What differs between the ABIs, in MPI 3.1, so that any peer's header builds it. It needs two ranks.
#include "check.h"

static int errors, deletions;

static void on_error(MPI_Comm *comm, int *code, ...)
{
    CHECK(*comm == MPI_COMM_WORLD && class_of(*code) == MPI_ERR_RANK);
    errors++;
}

static void subtract(void *in, void *inout, int *count, MPI_Datatype *type)
{
    CHECK(*type == MPI_INT && *count == 1);
    *(int *)inout = *(int *)in - *(int *)inout;
}

static int on_delete(MPI_Comm comm, int key, void *value, void *state)
{
    (void)key, (void)state;
    CHECK(comm != MPI_COMM_NULL && value == &errors);
    deletions++;
    return MPI_SUCCESS;
}

static void statuses(int rank)
{
    int sent[3] = {1, 2, 3}, got[4], cancelled;
    MPI_Request requests[3];
    MPI_Status all[3];
    MPI_Count elements;
    MPI_Irecv(got, 4, MPI_INT, MPI_ANY_SOURCE, 5, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(sent, 3, MPI_INT, 1 - rank, 5, MPI_COMM_WORLD, &requests[1]);
    MPI_Irecv(got + 3, 1, MPI_INT, 0, 6, MPI_COMM_WORLD, &requests[2]);
    requests[0] = MPI_Request_f2c(MPI_Request_c2f(requests[0]));
    MPI_Cancel(&requests[2]);
    MPI_Waitall(3, requests, all);
    CHECK(requests[0] == MPI_REQUEST_NULL && all[0].MPI_SOURCE == 1 - rank && count_of(&all[0], MPI_INT) == 3);
    CHECK(MPI_Test_cancelled(&all[2], &cancelled) == MPI_SUCCESS && cancelled);
#ifdef OPEN_MPI
    CHECK(all[0]._ucount == sizeof sent && !all[0]._cancelled && all[2]._cancelled);
#endif
    MPI_Status_set_elements_x(&all[2], MPI_BYTE, 5000000000);
    CHECK(MPI_Get_elements_x(&all[2], MPI_BYTE, &elements) == MPI_SUCCESS && elements == 5000000000);
}

static void callbacks(int rank)
{
    int key, value = rank + 5;
    MPI_Errhandler handler;
    MPI_Comm copy;
    MPI_Op op;
    MPI_Op_create(subtract, 0, &op);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, op, MPI_COMM_WORLD);
    CHECK(value == -1 && MPI_Op_free(&op) == MPI_SUCCESS && op == MPI_OP_NULL);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, on_delete, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_WORLD, key, &errors);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    CHECK(MPI_Comm_f2c(MPI_Comm_c2f(copy)) == copy);
    MPI_Comm_free(&copy);
    CHECK(deletions == 1 && copy == MPI_COMM_NULL);
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    CHECK(MPI_Send(&value, 1, MPI_INT, 7, 0, MPI_COMM_WORLD) != MPI_SUCCESS && errors == 1);
}

// The library writes no more than this ABI has room for.
static void strings(void)
{
    char text[MPI_MAX_OBJECT_NAME + 200];
    int length;
    memset(text, 'x', sizeof text - 1);
    text[sizeof text - 1] = 0;
    MPI_Comm_set_name(MPI_COMM_SELF, text);
    MPI_Comm_get_name(MPI_COMM_SELF, text, &length);
    CHECK(length == MPI_MAX_OBJECT_NAME - 1 && text[MPI_MAX_OBJECT_NAME] == 'x');
}

// Fortran programs keep a file's handle where they keep unit numbers.
static void files(void)
{
    const char *path = scratch_path();
    for (int turn = 0; turn < 40; turn++) {
        MPI_File file;
        OK(MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
        CHECK(MPI_File_c2f(file) > 0 && MPI_File_f2c(MPI_File_c2f(file)) == file);
        OK(MPI_File_close(&file));
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), ranks[2];
    // Where a handle is insignificant, it may be anything.
    MPI_Gather(&rank, 1, MPI_INT, ranks, 1, rank == 0 ? MPI_INT : (MPI_Datatype)4096, 0, MPI_COMM_WORLD);
    CHECK(rank != 0 || ranks[1] == 1);
    CHECK(MPI_Type_f2c(MPI_Type_c2f(MPI_DOUBLE)) == MPI_DOUBLE && MPI_File_f2c(MPI_File_c2f(MPI_FILE_NULL)) == MPI_FILE_NULL);
#ifdef OPEN_MPI
    int bytes;
    MPI_Comm host;
    CHECK(MPI_Comm_c2f(MPI_COMM_NULL) == 2 && MPI_Op_f2c(3) == MPI_SUM && MPI_Type_c2f(MPI_INTEGER) == 7);
    CHECK(MPI_Type_size(MPI_2DOUBLE_COMPLEX, &bytes) == MPI_SUCCESS && bytes == 32);
    MPI_Comm_split_type(MPI_COMM_WORLD, OMPI_COMM_TYPE_HOST, 0, MPI_INFO_NULL, &host);
    CHECK(size_of(host) == 2);
#endif
    statuses(rank);
    callbacks(rank);
    strings();
    files();
    return MPI_Finalize();
}
