/* What each call says once a rank is dead, step by step. A rank that is only stopped is never taken for dead. */
#include "ft.h"

static int failed_count(int (*ask)(MPI_Comm, MPI_Group *), MPI_Comm comm)
{
    MPI_Group group;
    int count;
    OK(ask(comm, &group));
    MPI_Group_size(group, &count);
    MPI_Group_free(&group);
    return count;
}

static void stop_for_a_while(int rank)
{
    int pid = getpid(), flag = 1;
    MPI_Bcast(&pid, 1, MPI_INT, 0, MPI_COMM_WORLD);
    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (rank == 1) {
        kill(pid, SIGSTOP);
        usleep(200000);
        kill(pid, SIGCONT);
    }
    OK(MPIX_Comm_agree(MPI_COMM_WORLD, &flag));
    CHECK(flag == 1 && failed_count(MPIX_Comm_get_failed, MPI_COMM_WORLD) == 0);
}

/* Rank 0 waits for any rank when the victim dies. */
static void wildcards(MPI_Comm comm, int victim)
{
    MPI_Request plain, persistent;
    MPI_Status status;
    int first = 0, second = 0, other, flag, count;
    MPI_Irecv(&first, 1, MPI_INT, MPI_ANY_SOURCE, 1, comm, &plain);
    MPI_Recv_init(&second, 1, MPI_INT, MPI_ANY_SOURCE, 2, comm, &persistent);
    MPI_Start(&persistent);
    OK(MPI_Send(NULL, 0, MPI_INT, victim, 0, comm));
    CHECK(class_of(MPI_Wait(&plain, &status)) == MPIX_ERR_PROC_FAILED_PENDING && plain != MPI_REQUEST_NULL);
    CHECK(class_of(MPI_Test(&plain, &flag, &status)) == MPIX_ERR_PROC_FAILED_PENDING && !flag);
    CHECK(class_of(MPI_Waitall(1, &persistent, &status)) == MPI_ERR_IN_STATUS);
    CHECK(class_of(status.MPI_ERROR) == MPIX_ERR_PROC_FAILED_PENDING);
    CHECK(class_of(MPI_Recv(&other, 1, MPI_INT, MPI_ANY_SOURCE, 3, comm, &status)) == MPIX_ERR_PROC_FAILED);
    CHECK(class_of(MPI_Iprobe(MPI_ANY_SOURCE, 3, comm, &flag, &status)) == MPIX_ERR_PROC_FAILED);

    OK(MPI_Recv(&other, 1, MPI_INT, victim, 9, comm, &status));
    CHECK(other == victim);
    CHECK(class_of(MPI_Recv(&other, 1, MPI_INT, victim, 9, comm, &status)) == MPIX_ERR_PROC_FAILED);
    CHECK(class_of(MPI_Send(&other, 1, MPI_INT, victim, 9, comm)) == MPIX_ERR_PROC_FAILED);

    CHECK(failed_count(MPIX_Comm_failure_get_acked, comm) == 0);
    OK(MPIX_Comm_ack_failed(comm, 0, &count));
    CHECK(count == 0);
    OK(MPIX_Comm_failure_ack(comm));
    CHECK(failed_count(MPIX_Comm_failure_get_acked, comm) == 1);
    OK(MPI_Test(&plain, &flag, &status));
    CHECK(!flag);
    OK(MPI_Send(NULL, 0, MPI_INT, 1, 0, comm));
    OK(MPI_Wait(&plain, &status));
    OK(MPI_Wait(&persistent, &status));
    CHECK(first == 11 && second == 22 && status.MPI_SOURCE == 1);
    MPI_Request_free(&persistent);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm comm = MPI_COMM_WORLD, half, between, smaller = MPI_COMM_NULL;
    MPI_Request request;
    int rank = rank_in(comm), victim = 2 + atoi(argv[1]) % 4, *is_on, flag, count;
    MPI_Comm_get_attr(comm, MPIX_FT, &is_on, &flag);
    CHECK(flag && *is_on);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_split(comm, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, comm, 1 - rank % 2, 0, &between);
    stop_for_a_while(rank);
    OK(MPI_Barrier(comm));

    if (rank == victim) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
        MPI_Send(&rank, 1, MPI_INT, 0, 9, comm);
        atoi(argv[1]) % 3 == 0 ? raise(SIGKILL) : atoi(argv[1]) % 3 == 1 ? exit(3) : (void)MPI_Abort(MPI_COMM_SELF, 4);
    } else if (rank == 0) {
        wildcards(comm, victim);
    } else if (rank == 1) {
        OK(MPI_Recv(NULL, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE));
        OK(MPI_Send((int[]){11}, 1, MPI_INT, 0, 1, comm));
        OK(MPI_Send((int[]){22}, 1, MPI_INT, 0, 2, comm));
    }
    CHECK(class_of(MPI_Barrier(comm)) == MPIX_ERR_PROC_FAILED && failed_count(MPIX_Comm_get_failed, comm) == 1);
    CHECK(class_of(MPI_Barrier(half)) == (rank % 2 == victim % 2 ? MPIX_ERR_PROC_FAILED : MPI_SUCCESS));

    flag = ~(1 << rank);
    CHECK(class_of(MPIX_Comm_agree(comm, &flag)) == MPIX_ERR_PROC_FAILED && flag == ~(077 ^ 1 << victim));
    OK(MPIX_Comm_ack_failed(comm, 6, &count));
    flag = ~(1 << rank);
    OK(MPIX_Comm_iagree(comm, &flag, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(count == 1 && flag == ~(077 ^ 1 << victim));

    flag = ~(1 << rank);
    CHECK(class_of(MPIX_Comm_agree(between, &flag)) == MPIX_ERR_PROC_FAILED);
    CHECK(flag == ~((rank % 2 ? 025 : 052) & ~(1 << victim)));
    OK(MPIX_Comm_ishrink(between, &smaller, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    MPI_Comm_remote_size(smaller, &count);
    CHECK(count + size_of(smaller) == 5 && size_of(smaller) == 3 - (rank % 2 == victim % 2));
    OK(MPI_Barrier(smaller));
    if (rank == 0)
        puts("survived");
    return MPI_Finalize();
}
