// registrations: two ranks repeat a 16 KiB send, a 1 MiB send and an 8-byte put with flush. Only the first of each may
// register memory, and 16 KiB from buffers that never come back must not either.
#include "check.h"

static int rank, *data;
static MPI_Win window;

static unsigned long long registrations(void)
{
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    unsigned long long value;
    int index, count;
    CHECK(MPI_T_pvar_session_create(&session) == MPI_SUCCESS);
    CHECK(MPI_T_pvar_get_index("mpi_registration_misses", MPI_T_PVAR_CLASS_COUNTER, &index) == MPI_SUCCESS);
    CHECK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count) == MPI_SUCCESS && count == 1);
    CHECK(MPI_T_pvar_read(session, handle, &value) == MPI_SUCCESS);
    MPI_T_pvar_session_free(&session);
    return value;
}

static void transfer(int *buffer, int count, int round)
{
    if (rank == 0) {
        buffer[0] = buffer[count - 1] = round;
        MPI_Send(buffer, count, MPI_INT, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer, count, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(buffer[0] == round && buffer[count - 1] == round);
    }
}

static void middling(int round) { transfer(data, 4 << 10, round); }
static void wandering(int round) { transfer(data + round % 60 * (4 << 10), 4 << 10, round); }
static void large(int round) { transfer(data, 256 << 10, round); }

static void put(int round)
{
    long value = round;
    MPI_Put(&value, 1, MPI_LONG, 1 - rank, 0, 1, MPI_LONG, window);
    MPI_Win_flush(1 - rank, window);
}

static void repeat(void (*step)(int), int rounds)
{
    step(0);
    unsigned long long before = registrations();
    for (int round = 1; round < rounds; round++)
        step(round);
    CHECK(registrations() == before);
}

// The arguments are the repeats of the small operations, and of the large one.
int main(int argc, char **argv)
{
    static long exposed;
    MPI_Init(&argc, &argv);
    int level;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &level);
    int repeats = atoi(argv[1]);
    rank = rank_in(MPI_COMM_WORLD), data = new_ints(256 << 10);
    repeat(wandering, 60);
    repeat(middling, repeats);
    repeat(large, atoi(argv[2]));
    CHECK(registrations() > 0);
    MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    repeat(put, repeats);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    CHECK(exposed == repeats - 1);
    MPI_T_finalize();
    MPI_Finalize();
    return 0;
}
