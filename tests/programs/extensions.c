// The extensions of MPICH and Open MPI.
#include "check.h"
#include <mpi-ext.h>

static void add_state(void *in, void *inout, MPI_Count count, MPI_Datatype type, void *state)
{
    CHECK(count == 1 && type == MPI_INT);
    *(int *)inout += *(int *)in + *(int *)state;
}

static void note_error(MPI_Comm comm, int code, void *state)
{
    CHECK(comm == MPI_COMM_SELF);
    *(int *)state = class_of(code);
}

static void clear(void *state) { *(int *)state = 0; }

int main(int argc, char **argv)
{
    int state = 100, one = 1, sum = 2, flag = 1;
    MPI_Errhandler handler;
    MPI_Op op;
    CHECK(!MPIX_CUDA_AWARE_SUPPORT && !MPIX_Query_cuda_support() && !MPIX_Query_rocm_support());
    MPI_Init(&argc, &argv);
    CHECK(MPIX_GPU_query_support(MPIX_GPU_SUPPORT_ZE, &flag) == MPI_SUCCESS && !flag);
    MPIX_Op_create_x(add_state, clear, 1, &state, &op);
    MPI_Reduce_local(&one, &sum, 1, MPI_INT, op);
    MPI_Op_free(&op);
    CHECK(sum == 103 && state == 0);
    MPIX_Comm_create_errhandler_x(note_error, NULL, &state, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    CHECK(MPIX_GPU_query_support(9, &flag) != MPI_SUCCESS && state == MPI_ERR_ARG);
    MPI_Request request;
#ifdef MPICH
    int MPIX_Stream_progress(MPIX_Stream);
    CHECK(MPIX_Stream_progress(MPIX_STREAM_NULL) != MPI_SUCCESS && state == MPI_ERR_UNSUPPORTED_OPERATION);

    MPI_Datatype rows;
    MPI_Count runs, bytes;
    MPIX_Iov list[4];
    MPI_Type_vector(3, 2, 5, MPI_INT, &rows);
    MPI_Type_commit(&rows);
    CHECK(MPIX_Type_iov_len(rows, 20, &runs, &bytes) == MPI_SUCCESS && runs == 2 && bytes == 16);
    CHECK(MPIX_Type_iov(rows, 1, list, 4, &runs) == MPI_SUCCESS && runs == 2);
    CHECK(list[1].iov_base == (void *)40 && list[1].iov_len == 8);

    MPI_Info info;
    char digits[8];
    MPI_Info_create(&info);
    MPIX_Info_set_hex(info, "key", "\x01\xfe", 2);
    CHECK(MPI_Info_get(info, "key", 7, digits, &flag) == MPI_SUCCESS && !strcmp(digits, "01fe"));

    MPI_Irecv(&sum, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
    CHECK(!MPIX_Request_is_complete(request));
    MPI_Send(&one, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    while (!MPIX_Request_is_complete(request)) {}
#elif defined(OPEN_MPI)
    char lists[3][OMPI_AFFINITY_STRING_MAX];
    OK(OMPI_Affinity_str(OMPI_AFFINITY_RSRC_STRING_FMT, lists[0], lists[1], lists[2]));
    CHECK(!strncmp(lists[2], "processors 0", 12));
    MPIX_Allreduce_init(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF, MPI_INFO_NULL, &request);
    MPI_Start(&request);
#else
    MPI_Iallreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF, &request);
#endif
    CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS && sum == 1);
    return MPI_Finalize();
}
